"""How often default 95% intervals cover, and default 5% joint tests reject, over a grid of simulated designs.

    python benchmarks/intervals.py                      the tables in docs/standard-errors.md
    python benchmarks/intervals.py --replications 300 --only instruments

Every true slope is zero. Beside the default stands the usual choice in other programs. Width is the median length
of the default interval over that of the usual one. A withheld interval counts as a miss. Exits 1 if a target is missed.
"""

import argparse
import sys
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import signal, special
from threadpoolctl import threadpool_limits

import leastwise as lw

LEAST_COVERAGE, MOST_REJECTED = 0.92, 0.07
UNEQUAL = [200, 100, 30, 20, 10, 10, 10, 10, 5, 5]


def persistent(rng, n, rho):
    """A stationary AR(1) series of variance 1."""
    shocks = rng.normal(size=n) * np.sqrt(1 - rho**2)
    shocks[0] = rng.normal()
    return signal.lfilter([1], [1, -rho], shocks)


def rows(rng, n, skewed=False, spread=lambda x: 1.0, quantile=0.5):
    x = rng.lognormal(size=n) if skewed else rng.normal(size=n)
    return {"x": x, "z": rng.normal(size=n), "y": spread(x) * (rng.normal(size=n) - special.ndtri(quantile))}


def skewed_tail(rng, n):
    return rows(rng, n) | {"y": rng.lognormal(size=n) - np.exp(special.ndtri(0.9))}


def clustered(rng, sizes, treated=0):
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, y, z, w = rng.normal(size=(4, len(sizes)))[:, g] + rng.normal(size=(4, len(g)))
    return {"g": g, "x": (g < treated) * 1.0 if treated else x, "y": y, "z": z, "w": w}


def panel(rng, units, periods, treated=0, rho=0.7, kept=1.0, swapped=False):
    """Errors persist within units. A treatment starts half way."""
    unit, t = np.divmod(np.arange(units * periods), periods)
    shocks = rng.normal(size=(2, units, periods))
    shocks[:, :, 0] /= np.sqrt(1 - rho**2)
    x, y = signal.lfilter([1], [1, -rho], shocks).reshape(2, -1)
    x = ((unit < treated) & (2 * t >= periods)) * 1.0 if treated else x
    keep = rng.random(len(x)) < kept
    return {"a": (t if swapped else unit)[keep], "b": (unit if swapped else t)[keep], "x": x[keep], "y": y[keep]}


def rollout(rng, cohorts, never, periods=10, rho=0.7, kept=1.0, copies=1, spread=1.0):
    """`cohorts` map dates of adoption to their units, whose errors have this `spread`. A cell has `copies` rows."""
    first = np.array([*(date for date, count in cohorts.items() for _ in range(count)), *[periods] * never])
    data = {name: np.repeat(own, copies) for name, own in panel(rng, len(first), periods, rho=rho, kept=kept).items()}
    unit, noise = data["a"], rng.normal(size=len(data["y"])) * (copies > 1)
    y = (data["y"] + noise) * np.where(first[unit] < periods, spread, 1.0)
    weights = rng.lognormal(size=len(first))[unit]
    return data | {"z": data["x"], "x": 1.0 * (data["b"] >= first[unit]), "y": y, "w": weights, "g": unit // 4}


def crossed(rng, first, second, shared=1.0, treated=0):
    a, b = np.divmod(np.arange(first * second), second)
    x, y = shared * (rng.normal(size=(2, first))[:, a] + rng.normal(size=(2, second))[:, b]) + rng.normal(
        size=(2, len(a))
    )
    return {"a": a, "b": b, "x": (a < treated) * 1.0 if treated else x, "y": y}


def series(rng, n, rho, regressor=None, shape=None):
    t, x, y = np.arange(n), persistent(rng, n, rho if regressor is None else regressor), persistent(rng, n, rho)
    x = {None: x, "trend": t / n, "break": (t >= 0.8 * n) * 1.0, "skewed": np.exp(x)}[shape]
    others = {name: persistent(rng, n, rho) for name in "zw"}
    return {"t": t, "month": t % 12, "x": x, "y": y * x if shape == "skewed" else y} | others


def overlapping(rng, n):
    """Sums of twelve shocks, as in yearly returns that are sampled each month."""
    return series(rng, n, 0.9) | {"y": np.convolve(rng.normal(size=n + 11), np.ones(12), "valid")}


def seasonal(rng, n, season):
    """Regressor and errors each correlate by 0.7 with their values a season before."""
    x, y = (np.column_stack([persistent(rng, n // season, 0.7) for _ in range(season)]).ravel() for _ in "xy")
    return {"t": np.arange(n), "x": x, "y": y}


def noisy(rng, n):
    """Half of the errors' variance persists, so that their first autocorrelation understates the later ones."""
    data = series(rng, n, 0.9)
    return data | {"y": data["y"] + rng.normal(size=n)}


def instrumented(rng, n, strength, count=1, skewed=False, sizes=None, rho=None):
    """`strength` is the slope of the first stage on the instruments' standardised sum."""
    z, (v, e) = rng.lognormal(size=(count, n)) if skewed else rng.normal(size=(count, n)), rng.normal(size=(2, n))
    data = {"t": np.arange(n), "w": rng.normal(size=n)}
    if sizes:
        g = data["g"] = np.repeat(np.arange(len(sizes)), sizes)
        z, e = rng.normal(size=(count, len(sizes)))[:, g] + 0.3 * z, e + 2 * rng.normal(size=len(sizes))[g]
    if rho:
        *z, v, e = (persistent(rng, n, rho) for _ in range(count + 2))
    y = (0.85 * v + 0.5 * e) * (z[0] if skewed else 1.0)
    return data | {f"z{at}": own for at, own in enumerate(z)} | {"x": strength * sum(z) / np.sqrt(count) + v, "y": y}


def control(rng, n):
    """`x` is exogenous, but moves with a regressor that has a weak instrument."""
    data = instrumented(rng, n, 0.1)
    return data | {"d": data["x"] + data["w"], "x": data["w"]}


def uneven_first_stage(rng, n):
    """The robust first-stage F is large, and the effective F small."""
    g, v = np.arange(n) % 3, rng.normal(size=n)
    x = np.array([0, 0.04, 0])[g] + np.array([0.02, 0.02, 3])[g] * v
    return {"g": g, "x": x, "y": 0.9 * v + np.sqrt(0.19) * rng.normal(size=n)}


def mismeasured(rng, n, skewed=False):
    data = rows(rng, n, skewed, (lambda x: 1 + x) if skewed else (lambda x: 1.0))
    return data | {"x": data["x"] + rng.normal(size=n) * 0.5}


def levels(rng, sizes, cluster_rows=1):
    level = np.repeat(np.arange(len(sizes)), sizes)
    g = np.repeat(np.arange(len(level)), cluster_rows)
    return {"level": level[g], "g": g, "y": rng.normal(size=len(level))[g] + rng.normal(size=len(g))}


def events(rng, draw, cutoff=0.0, **design):
    data = draw(rng, **design)
    return data | {"y": 1.0 * (data["y"] > cutoff)}


def counts(rng, draw, **design):
    """Overdispersed, with a mean of about 2."""
    data = draw(rng, **design)
    return data | {"y": 1.0 * rng.poisson(1.5 * np.exp(data["y"] / 2))}


class Cell(NamedTuple):
    estimator: str
    design: str
    draw: Callable
    formula: str = "y ~ x"
    options: dict = {}  # noqa: RUF012
    usual: str = "HC1"
    target: float = LEAST_COVERAGE


def by(*columns):
    return {"options": {"cluster": list(columns)}, "usual": "CR1"}


def stage(count):
    return "y ~ w | x ~ " + " + ".join(f"z{at}" for at in range(count))


P = partial
TIMED = {"options": {"time": "t"}, "usual": "NW"}
PANEL = {"formula": "y ~ x | a + b", "options": {"panel": "a"}, "usual": "CR1"}
INTERVALS = [
    Cell("ols", "normal, n = 30", P(rows, n=30)),
    Cell("ols", "skewed, spread 1 + x, n = 50", P(rows, n=50, skewed=True, spread=lambda x: 1 + x)),
    Cell("ols", "skewed, spread 1 + x, n = 500", P(rows, n=500, skewed=True, spread=lambda x: 1 + x)),
    Cell("ols", "50 equal clusters", P(clustered, sizes=[10] * 50), **by("g")),
    Cell("ols", "10 unequal clusters", P(clustered, sizes=UNEQUAL), **by("g")),
    Cell("ols", "3 treated among 1,100 clusters", P(clustered, sizes=[4] * 1100, treated=3), **by("g")),
    Cell("ols", "3 treated among 13,000 clusters", P(clustered, sizes=[4] * 13_000, treated=3), **by("g")),
    Cell("ols", "panel of 200 × 8", P(panel, units=200, periods=8), **PANEL),
    Cell(
        "ols", "panel of 12 × 600, 3 treated, unbalanced", P(panel, units=12, periods=600, treated=3, kept=0.8), **PANEL
    ),
    Cell(
        "ols",
        "panel of 40 × 10, unit not named",
        P(panel, units=40, periods=10, swapped=True),
        "y ~ x | a + b",
        {},
        "CR1",
    ),
    Cell("ols", "two-way, 12 × 12", P(crossed, first=12, second=12), **by("a", "b")),
    Cell("ols", "two-way, 12 × 12, independent rows", P(crossed, first=12, second=12, shared=0), **by("a", "b")),
    Cell("ols", "two-way, 50 × 40", P(crossed, first=50, second=40), **by("a", "b")),
    Cell("ols", "two-way, 30 × 10, 3 treated", P(crossed, first=30, second=10, treated=3), **by("a", "b")),
    Cell("ols", "series, independent, n = 100", P(series, n=100, rho=0.0), **TIMED),
    Cell("ols", "series, ρ = 0.9 in the regressor alone, n = 100", P(series, n=100, rho=0.0, regressor=0.9), **TIMED),
    Cell("ols", "series, ρ = 0.5, n = 100", P(series, n=100, rho=0.5), **TIMED),
    Cell("ols", "series, ρ = 0.7, n = 200", P(series, n=200, rho=0.7), **TIMED),
    Cell("ols", "series, ρ = 0.9, n = 100", P(series, n=100, rho=0.9), **TIMED, target=0.9),
    Cell("ols", "series, ρ = 0.97, n = 3,000", P(series, n=3000, rho=0.97), **TIMED),
    Cell("ols", "series, ρ = 0.8, absorbed months, n = 180", P(series, n=180, rho=0.8), "y ~ x | month", **TIMED),
    Cell("ols", "series, ρ = 0.8, a trend, n = 100", P(series, n=100, rho=0.8, shape="trend"), **TIMED),
    Cell("ols", "series, ρ = 0.7, a late break, n = 100", P(series, n=100, rho=0.7, shape="break"), **TIMED),
    Cell("ols", "series, ρ = 0.5, skewed, spread x, n = 100", P(series, n=100, rho=0.5, shape="skewed"), **TIMED),
    Cell("ols", "series of overlapping sums, n = 200", P(overlapping, n=200), **TIMED),
    Cell("ols", "series, 0.7 at lag 4, n = 240", P(seasonal, n=240, season=4), **TIMED),
    Cell("ols", "series, 0.7 at lag 12, n = 240", P(seasonal, n=240, season=12), **TIMED),
    Cell("ols", "series, ρ = 0.9 plus noise, n = 200", P(noisy, n=200), **TIMED),
    Cell("gls", "series, ρ = 0.9, n = 100", P(series, n=100, rho=0.9), "y ~ x", {"time": "t", "errors": "ar1"}, "iid"),
    Cell(
        "gls",
        "skewed, spread 1 + x, n = 100",
        P(rows, n=100, skewed=True, spread=lambda x: 1 + x),
        options={"errors": "hetero"},
        usual="iid",
    ),
    Cell("ols", "instruments: 1 strong, n = 200", P(instrumented, n=200, strength=1), stage(1)),
    Cell("ols", "instruments: 4 strong, n = 200", P(instrumented, n=200, strength=1, count=4), stage(4)),
    Cell("ols", "instruments: 1 weak, n = 200", P(instrumented, n=200, strength=0.05), stage(1)),
    Cell("ols", "instruments: 4 weak, n = 200", P(instrumented, n=200, strength=0.2, count=4), stage(4)),
    Cell("ols", "instruments: 20 weak, n = 500", P(instrumented, n=500, strength=0.3, count=20), stage(20)),
    Cell("ols", "instruments: 1 skewed, n = 60", P(instrumented, n=60, strength=1, skewed=True), stage(1)),
    Cell("ols", "instruments: 3 skewed, n = 60", P(instrumented, n=60, strength=1, count=3, skewed=True), stage(3)),
    Cell("ols", "instruments: uneven first stage, n = 1,000", P(uneven_first_stage, n=1000), "y ~ 1 | x ~ C(g)"),
    Cell(
        "ols",
        "instruments: 1, 10 unequal clusters",
        P(instrumented, n=400, strength=2, sizes=UNEQUAL),
        stage(1),
        **by("g"),
    ),
    Cell(
        "ols",
        "instruments: 3, 10 unequal clusters",
        P(instrumented, n=400, strength=2, count=3, sizes=UNEQUAL),
        stage(3),
        **by("g"),
    ),
    Cell(
        "ols",
        "instruments: 3 strong, 60 clusters",
        P(instrumented, n=600, strength=1, count=3, sizes=[10] * 60),
        stage(3),
        **by("g"),
    ),
    Cell(
        "ols",
        "instruments: 10 weak, 20 clusters",
        P(instrumented, n=400, strength=0.15, count=10, sizes=[20] * 20),
        stage(10),
        **by("g"),
    ),
    Cell(
        "ols",
        "instruments: 2 weak, ρ = 0.7, n = 150",
        P(instrumented, n=150, strength=0.3, count=2, rho=0.7),
        stage(2),
        **TIMED,
    ),
    Cell("ols", "instruments: a control beside 1 weak, n = 200", P(control, n=200), "y ~ x | d ~ z0"),
    Cell("liml", "instruments: 20 weak, n = 500", P(instrumented, n=500, strength=0.3, count=20), stage(20)),
    Cell("lad", "normal, n = 100", P(rows, n=100), usual="HC0"),
    Cell("lad", "normal, n = 2,000", P(rows, n=2000), usual="HC0"),
    Cell("lad", "skewed, even spread, n = 100", P(rows, n=100, skewed=True), usual="HC0"),
    Cell("lad", "skewed, spread x, n = 100", P(rows, n=100, skewed=True, spread=lambda x: x), usual="HC0"),
    Cell("lad", "skewed, spread 1 + x, n = 100", P(rows, n=100, skewed=True, spread=lambda x: 1 + x), usual="HC0"),
    Cell(
        "lad", "0.9 quantile, log-normal errors, n = 100", P(skewed_tail, n=100), options={"quantile": 0.9}, usual="HC0"
    ),
    Cell("lad", "10 unequal clusters", P(clustered, sizes=UNEQUAL), **by("g")),
    Cell("lad", "series, ρ = 0.8, n = 150", P(series, n=150, rho=0.8), **TIMED),
    Cell("eiv", "normal, n = 100", P(mismeasured, n=100), options={"reliability": {"x": 0.8}}),
    Cell(
        "eiv", "skewed, spread 1 + x, n = 100", P(mismeasured, n=100, skewed=True), options={"reliability": {"x": 0.95}}
    ),
    Cell(
        "eiv",
        "10 unequal clusters",
        P(clustered, sizes=UNEQUAL),
        "y ~ x",
        {"reliability": {"x": 0.9}, "cluster": "g"},
        "CR1",
    ),
    Cell("logit", "normal, n = 50", P(events, draw=rows, n=50)),
    Cell("logit", "skewed, n = 100", P(events, draw=rows, n=100, skewed=True)),
    Cell("logit", "5% events, n = 400", P(events, draw=rows, n=400, cutoff=1.645)),
    Cell("logit", "10 unequal clusters", P(events, draw=clustered, sizes=UNEQUAL), **by("g")),
    Cell("logit", "panel of 200 × 4", P(events, draw=panel, units=200, periods=4), **PANEL),
    Cell("probit", "normal, n = 50", P(events, draw=rows, n=50)),
    Cell("probit", "panel of 200 × 8", P(events, draw=panel, units=200, periods=8), **PANEL),
    Cell("poisson", "normal, n = 30", P(counts, draw=rows, n=30)),
    Cell("poisson", "skewed, n = 100", P(counts, draw=rows, n=100, skewed=True)),
    Cell("poisson", "10 unequal clusters", P(counts, draw=clustered, sizes=UNEQUAL), **by("g")),
    Cell("poisson", "panel of 30 × 10, 3 treated", P(counts, draw=panel, units=30, periods=10, treated=3), **PANEL),
    Cell("poisson", "series, ρ = 0.7, n = 200", P(counts, draw=series, n=200, rho=0.7), **TIMED),
]
ROLLOUTS = {
    "40 units, 30 adopting at 3 dates": {"cohorts": {3: 10, 5: 10, 7: 10}, "never": 10},
    "40 units, each of 30 at its own date": {"cohorts": dict.fromkeys(range(3, 33), 1), "never": 10, "periods": 35},
    "40 units, all adopting, the last two alone": {"cohorts": {3: 13, 5: 13, 7: 12, 9: 2}, "never": 0},
    "40 units, unbalanced": {"cohorts": {3: 10, 5: 10, 7: 10}, "never": 10, "kept": 0.7},
    "3 of 40 adopt at once, with twice the spread": {"cohorts": {5: 3}, "never": 37, "spread": 2.0},
    "3 of 40 adopt at 3 dates": {"cohorts": {3: 1, 5: 1, 7: 1}, "never": 37},
    "2 of 40 adopt at 2 dates": {"cohorts": {3: 1, 7: 1}, "never": 38},
    "37 of 40 adopt": {"cohorts": {3: 20, 6: 17}, "never": 3},
    "20 units, repeated cross-sections": {"cohorts": {3: 3, 5: 2, 7: 1}, "never": 14, "copies": 8},
}
_USUAL_ROLLOUT = P(rollout, **ROLLOUTS["40 units, 30 adopting at 3 dates"])
for method in ("imputation", "cohort"):
    timed = {"time": "b", "method": method}
    INTERVALS += [
        *(
            Cell("did", f"{method}: {name}", P(rollout, **own), "y ~ x | a + b", timed, "CR1")
            for name, own in ROLLOUTS.items()
        ),
        Cell(
            "did",
            f"{method}: 40 units, skewed weights",
            _USUAL_ROLLOUT,
            "y ~ x | a + b",
            timed | {"weights": "w"},
            "CR1",
        ),
        Cell("did", f"{method}: 40 units, a control", _USUAL_ROLLOUT, "y ~ x + z | a + b", timed, "CR1"),
        Cell(
            "did",
            f"{method}: 40 units in 10 clusters",
            _USUAL_ROLLOUT,
            "y ~ x | a + b",
            timed | {"cluster": "g"},
            "CR1",
        ),
    ]
INTERVALS += [
    Cell(
        "did", "imputation: 40 units, with their own trends", _USUAL_ROLLOUT, "y ~ x | a[b] + b", {"time": "b"}, "CR1"
    ),
    Cell(
        "ols",
        "panel of 20 × 10 with trends, 4 treated",
        P(panel, units=20, periods=10, treated=4),
        "y ~ x | a[b] + b",
        {"panel": "a"},
        "CR1",
    ),
    Cell(
        "gls",
        "random effects, 10 unequal clusters",
        P(clustered, sizes=UNEQUAL),
        "y ~ x",
        {"errors": "random", "panel": "g"},
        "iid",
    ),
]
LEVELS = "y ~ C(level)"
JOINT_TESTS = [
    Cell("ols", "8 levels of 25 rows", P(levels, sizes=[25] * 8), LEVELS),
    Cell("ols", "8 levels of 25 rows, and one of 2", P(levels, sizes=[25] * 8 + [2]), LEVELS),
    Cell("ols", "a reference of 3 rows, and 8 levels of 25", P(levels, sizes=[3] + [25] * 8), LEVELS),
    Cell("ols", "10 levels of 40 rows, and of 2 to 6", P(levels, sizes=[40] * 10 + [2, 3, 4, 5, 6]), LEVELS),
    Cell("ols", "40 levels of 30 rows, and 6 of 3", P(levels, sizes=[30] * 40 + [3] * 6), LEVELS),
    Cell("ols", "20 levels of 4 rows", P(levels, sizes=[4] * 20), LEVELS),
    Cell(
        "ols",
        "6 levels of 20 clusters, and of 2 and 3",
        P(levels, sizes=[20] * 6 + [2, 3], cluster_rows=4),
        LEVELS,
        **by("g"),
    ),
    Cell("ols", "3 slopes, 10 unequal clusters", P(clustered, sizes=UNEQUAL), "y ~ x + z + w", **by("g")),
    Cell("ols", "3 slopes, series, ρ = 0.8, n = 100", P(series, n=100, rho=0.8), "y ~ x + z + w", **TIMED),
    Cell("ols", "2 slopes, instruments: 4 weak", P(instrumented, n=200, strength=0.2, count=4), stage(4)),
    Cell(
        "lad",
        "2 slopes, skewed, spread x, n = 100",
        P(rows, n=100, skewed=True, spread=lambda x: x),
        "y ~ x + z",
        usual="HC0",
    ),
]
TABLES = {"intervals": INTERVALS, "joint tests": JOINT_TESTS}


def replicate(table, replications, at):
    """For each replication, and for the default and the usual choice: whether it is right, and any width."""
    cell, found = TABLES[table][at], []
    rng = np.random.default_rng(zlib.crc32(cell.design.encode()))
    with threadpool_limits(1):
        for _ in range(replications):
            fit = getattr(lw, cell.estimator)(cell.formula, cell.draw(rng), **cell.options)
            fits = fit, fit.with_vcov(cell.usual)
            if table == "intervals":
                found.append([(one.p["x"] >= 0.05, one.ci_high["x"] - one.ci_low["x"]) for one in fits])
            else:
                found.append([(one.f.p < 0.05, np.isnan(one.f.p)) for one in fits])
    return np.array(found, float)


def report(table, cell, found):
    """The row of the table, and whether it is within two standard errors of its target."""
    (default, usual), slack = found[:, :, 0].mean(axis=0), 2 * np.sqrt(0.07 * 0.93 / len(found))
    if table == "intervals":
        own, other = np.nanmedian(found[:, :, 1], axis=0)
        last, met = f"{own / other:.2f}" if np.isfinite(own) else "unbounded", default >= cell.target - slack
    else:
        last, met = f"{found[:, 0, 1].mean():.0%}", default <= MOST_REJECTED + slack
    return f"| `{cell.estimator}` | {cell.design} | {default:.1%} | `{cell.usual}` {usual:.1%} | {last} |", met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--only", default="", help="cells whose table, estimator or design has this text")
    arguments, missed = parser.parse_args(), 0
    headings = {
        "intervals": "Default covers | Usual covers | Width",
        "joint tests": "Default rejects | Usual rejects | Withheld",
    }
    with ProcessPoolExecutor() as pool:
        for table, cells in TABLES.items():
            chosen = [
                at for at, cell in enumerate(cells) if arguments.only in f"{table} {cell.estimator} {cell.design}"
            ]
            print(f"\n| Estimator | Design | {headings[table]} |\n|---|---|--:|--:|--:|")
            for at, found in zip(
                chosen, pool.map(partial(replicate, table, arguments.replications), chosen), strict=True
            ):
                row, met = report(table, cells[at], found)
                missed += not met
                print(row if met else f"{row} missed", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
