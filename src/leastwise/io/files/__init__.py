"""Readers of each file format, behind one interface."""
