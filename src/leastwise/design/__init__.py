"""From a formula and data to columns: learn levels, means and knots once, then build any block."""
