"""Columns in chunks and blocks, the passes over them, and what a pass accumulates."""
