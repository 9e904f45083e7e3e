"""One file for each estimator. `estimator.py` has the interface, and `catalog.py` lists them."""
