"""Thin shells that give build backends the pipeline."""
