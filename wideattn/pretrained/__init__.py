"""Pretrained encoders: finding their files, and reading them without PyTorch."""
