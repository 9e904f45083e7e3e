"""Frames and files in, frames and files out, and the one rule for text cells."""
