"""What a shape costs: latency, memory, and plans made before training."""
