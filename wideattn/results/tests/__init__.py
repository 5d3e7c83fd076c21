"""What shapes can do beside their loss: on test sets, on other data, and on probes."""
