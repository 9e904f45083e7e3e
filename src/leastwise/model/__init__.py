"""The calls that users make, the `Fit` that they return, and its display."""
