"""Publish a pool to Redis. `publisher` is the entry point, and `session` has its phases."""
