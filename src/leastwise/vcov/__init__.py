"""One covariance layer for every estimator, and the tests and intervals that follow from it."""
