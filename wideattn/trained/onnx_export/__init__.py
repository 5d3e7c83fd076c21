"""A finished run as an ONNX model, with a script that needs neither JAX nor wideattn."""
