"""Making a pretrained language model shallower, a layer at a time and without training."""
