"""Measurements that run on a node."""
