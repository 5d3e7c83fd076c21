"""Cloud TPU: a supervisor on the user's machine, a worker on each host, a bucket between them."""
