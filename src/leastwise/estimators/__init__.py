"""The estimators. Each turns a sample and its factor into an estimate for the covariance layer."""
