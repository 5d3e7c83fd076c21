"""Runs studies on local GPUs, Slurm and Cloud TPU. From a checkout: `python -m launch --help`."""
