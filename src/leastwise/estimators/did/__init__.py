"""Difference in differences where units adopt a treatment at different times."""
