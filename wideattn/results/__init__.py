"""What is on disk, its statistics and its verdicts. Nothing here imports JAX."""
