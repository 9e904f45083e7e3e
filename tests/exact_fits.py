"""Fits whose coefficients are known beforehand."""

import numpy as np

import leastwise as lw


def exactly(formula, data, signal):
    """A fit of u whose coefficients are those of `signal`, since the noise is made orthogonal to the regressors."""
    outcome, right = formula.split("~")
    noise = 0.01 * lw.ols(f"e ~ {right}", data).residuals().to_numpy()
    undo = {"u": lambda v: v, "log(u)": np.exp, "log10(u)": lambda v: 10**v, "log(u, base=3)": lambda v: 3**v}
    return lw.ols(formula, data.assign(u=undo[outcome.strip()](signal + noise)))
