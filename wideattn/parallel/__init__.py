"""Devices: the mesh, and the one table that lays a model out on it."""
