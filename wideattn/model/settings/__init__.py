"""The settings of a model. They need no JAX, so that a study is checked without it."""
