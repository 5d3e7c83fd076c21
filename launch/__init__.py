"""Runs studies on local GPUs, Slurm and Cloud TPU. Start with `python -m launch --help`."""
