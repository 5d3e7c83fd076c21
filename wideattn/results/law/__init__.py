"""A law of shape: the losses that it is fitted to, the fit, and whether shape matters."""
