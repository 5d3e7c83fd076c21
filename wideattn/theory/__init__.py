"""The two theory experiments: the covariance SDE, and log-depth constructions."""
