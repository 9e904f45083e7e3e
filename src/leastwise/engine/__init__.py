"""Passes over the rows, and the accurate factorisation that every estimator starts from."""
