"""Changed models to try, and how far they move the results."""
