"""How often 95% intervals for new outcomes cover, in simulations with skewed errors of unequal spread.

python benchmarks/prediction.py [DRAWS]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import leastwise as lw

FITS = {
    "ols": lambda data: lw.ols("y ~ x + z", data),
    "absorbed effects": lambda data: lw.ols("y ~ x + z | g", data),
    "ridge": lambda data: lw.ridge("y ~ x + z + C(g)", data),
    "lasso": lambda data: lw.lasso("y ~ x + z + C(g)", data),
    "lad": lambda data: lw.lad("y ~ x + z", data),
    "log outcome": lambda data: lw.ols("log(price) ~ x + z", data),
    "counts": lambda data: lw.poisson("count ~ z", data),
    "textbook": lambda data: lw.ols("y ~ x + z", data, vcov="iid"),
}
SERIES = {
    "y ~ lag(y)": lambda errors: errors,
    "diff(y) ~ lag(diff(y))": np.cumsum,
    "log(y) ~ t + fourier(t, 12, 1)": lambda errors: np.exp(0.2 * errors + np.sin(np.arange(len(errors)) * np.pi / 6)),
}


def table(generator, rows):
    x, z, g = generator.lognormal(0, 0.8, rows), generator.normal(size=rows), generator.integers(0, 40, rows)
    errors = generator.exponential(size=rows) - 1
    price = np.exp(1 + 0.3 * z + 0.3 * errors.clip(max=4) * np.exp(0.4 * z))
    count = generator.poisson(np.exp(0.5 + 0.5 * z) * generator.gamma(2, 0.5, rows))
    y = 2 * x + z + np.sin(g) + errors * (0.3 + x)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y, "price": price, "count": count})


def by_kind_of_row(make, rows, generator):
    """In each fifth of the predictions, and then in the top tenth of x."""
    fit, new = make(table(generator, rows)), table(generator, 4000)
    logged = fit.formula.startswith("log")
    found = fit.predict(new, "prediction", original_units=logged, unseen="average")
    covered = new["price" if logged else fit.formula.split()[0]].between(found.low, found.high)
    fifths = covered.groupby(pd.qcut(found.fit.rank(method="first"), 5, False)).mean()
    return [*fifths, covered[new.x > new.x.quantile(0.9)].mean()]


def by_step(formula, rows, generator):
    y = SERIES[formula](lfilter([1], [1, -0.7], generator.exponential(size=rows + 62) - 1)[50:])
    found = lw.ols(formula, {"y": y[:rows], "t": np.arange(rows)}, time="t").forecast(12)
    return (found["low"].to_numpy() <= y[rows:]) & (y[rows:] <= found["high"].to_numpy())


def main(draws=40):
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    generator = np.random.default_rng(0)
    for rows in (200, 2000):
        for name, make in FITS.items():
            *fifths, top = 100 * np.mean([by_kind_of_row(make, rows, generator) for _ in range(draws)], axis=0)
            print(f"{rows:,} rows, {name}: fifths {min(fifths):.1f} to {max(fifths):.1f}, top tenth {top:.1f}")
    for formula in SERIES:
        shares = 100 * np.mean([by_step(formula, 200, generator) for _ in range(10 * draws)], axis=0)
        print(f"200 periods, {formula}: steps 1 to 12 from {shares.min():.1f} to {shares.max():.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
