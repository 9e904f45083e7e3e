"""Seeded fits against exact arithmetic, where rounding is at its worst."""

from fractions import Fraction

import numpy as np
import pytest
from oracles import close, make_data

import leastwise as lw


def exact_slopes(columns, outcome, weights):
    """Weighted least squares in rational numbers."""
    rows = [[Fraction(value) for value in row] for row in zip(*columns, outcome, strict=True)]
    weighted = [[Fraction(weight) * value for value in row[:-1]] for weight, row in zip(weights, rows, strict=True)]
    size = len(columns)
    system = [
        [sum(left[a] * row[b] for left, row in zip(weighted, rows, strict=True)) for b in range(size + 1)]
        for a in range(size)
    ]
    for at in range(size):
        system[at] = [value / system[at][at] for value in system[at]]
        for other in set(range(size)) - {at}:
            system[other] = [a - system[other][at] * b for a, b in zip(system[other], system[at], strict=True)]
    return [float(row[-1]) for row in system]


def uneven(seed, n=400):
    """Most rows are far out and count for little."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 10, n), rng.normal(size=n)
    far = (np.arange(n) >= rng.choice([0, n // 2])) & (rng.random(n) < rng.choice([0.6, 0.8, 0.97]))
    x[far] *= 10.0 ** rng.integers(3, 13)
    weights = x**-2.0 * np.exp(rng.normal(size=n) * rng.choice([0, 3]))
    return {"x": x, "z": z, "y": 5 + 2 * x - z + x * rng.normal(size=n), "w": weights, "g": rng.integers(3, size=n)}


ORDERS = {
    "as drawn": lambda x: np.arange(len(x)),
    "rising": np.argsort,
    "falling": lambda x: np.argsort(-x),
    "shuffled": lambda x: np.random.default_rng(0).permutation(len(x)),
}


@pytest.mark.parametrize("seed", range(12))
def test_uneven_weights_keep_their_digits_in_any_order(seed, block_rows):
    data = uneven(seed)
    plain = exact_slopes([np.ones(400), data["x"], data["z"]], data["y"], data["w"])
    within = exact_slopes([data["x"], data["z"], *(np.arange(3)[:, None] == data["g"]) * 1.0], data["y"], data["w"])
    errors = []
    for order in ORDERS.values():
        rows = {name: values[order(data["x"])] for name, values in data.items()}
        for size in (7, 50, 200, 1000):
            block_rows(size)
            fit = lw.ols("y ~ x + z", rows, weights="w")
            close(fit.coef, plain, 1e-10)
            errors.append(list(fit.se.values()))
            close(lw.ols("y ~ x + z | g", rows, weights="w").coef, within[:2], 1e-10)
            close(lw.gls("y ~ x + z", rows, errors=1 / rows["w"]).coef, plain, 1e-10)
        close(lw.ols_by("y ~ x + z", rows | {"all": np.zeros(400)}, by="all", weights="w")["estimate"], plain, 1e-10)
    close(errors, np.broadcast_to(errors[0], (len(errors), 3)), 1e-9)


def test_uneven_weights_keep_their_digits_in_a_large_sample():
    data = uneven(3, 200_000)
    data = {name: values[np.argsort(-data["x"])] for name, values in data.items()}
    root = np.sqrt(data["w"])
    expected = np.linalg.lstsq(np.column_stack([root, root * data["x"], root * data["z"]]), root * data["y"])[0]
    close(lw.ols("y ~ x + z", data, weights="w").coef, expected, 1e-10)
    close(lw.gls("y ~ x + z", data, errors=1 / data["w"]).coef, expected, 1e-10)


ESTIMATORS = {
    "lad": lambda data, **options: lw.lad("y ~ x + z", data, **options),
    "quantile": lambda data, **options: lw.lad("y ~ x + z", data, quantile=0.8, **options),
    "instruments": lambda data, **options: lw.ols("y ~ x | d ~ z1 + z2", data, **options),
    "absorbed instruments": lambda data, **options: lw.ols("y ~ x | site | d ~ z1 + z2", data, **options),
    "eiv": lambda data, **options: lw.eiv("y ~ x + z", data, reliability={"x": 0.9}, **options),
    "hetero": lambda data, **options: lw.gls("y ~ x + z", data, errors="hetero", **options),
    "ar1": lambda data, **options: lw.gls("y ~ x + z", data, errors="ar1", time="t", **options),
}


@pytest.mark.parametrize("options", [{}, {"vcov": "iid"}, {"cluster": "site", "weights": "w"}], ids=str)
@pytest.mark.parametrize("moved", [["y"], ["x"], ["y", "x", "z", "d", "z1"]], ids=str)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_offset_changes_no_slope_or_error(name, moved, options):
    far = make_data(301)
    far[moved] += 1e11
    # Taking the offset off again is exact, so both fits see the same differences.
    near = far.assign(**{column: far[column] - 1e11 for column in moved})
    fits = [ESTIMATORS[name](data, **options) for data in (far, near)]
    slopes = [term for term in fits[0].terms if term != "Intercept"]
    for part in ("coef", "se"):
        close(*([getattr(fit, part)[term] for term in slopes] for fit in fits), 1e-10)
    if "instruments" in name:
        tests = [(lw.diagnostics.sargan(fit).statistic, lw.diagnostics.wu_hausman(fit).statistic) for fit in fits]
        close(*tests, 1e-9)
        close(*(fit.anderson_rubin.intervals for fit in fits), 1e-8)
