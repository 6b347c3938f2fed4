"""Runs the compiles of a build: through the cache, in batches, on workers."""
