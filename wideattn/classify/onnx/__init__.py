"""The export for ONNX Runtime, which is listed in `wideattn.trained.export`."""
