"""Devices and hosts: the mesh, the one table that lays a model out on it, and the pipeline."""
