"""How often `lw.check` finds a problem in simulated data, beside a naive battery of five textbook tests at 5%.

    python benchmarks/verdicts.py                      the table in docs/checking.md
    python benchmarks/verdicts.py --replications 100 --only sound

The battery is RESET, Breusch-Pagan, Breusch-Godfrey, Shapiro-Wilk and Durbin-Watson in their classical forms, on
the rows as they come, after taking out any unit effects. It is written out here in NumPy and SciPy.
"""

import argparse
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal, stats

import leastwise as lw

LARGE = 50_000
PERIODS = 5


def persistent(rng, n, rho):
    """A stationary AR(1) series of variance 1."""
    shocks = rng.normal(size=n) * np.sqrt(1 - rho**2)
    shocks[0] = rng.normal()
    return signal.lfilter([1], [1, -rho], shocks)


def normal(rng, n):
    return rng.normal(size=n)


def lognormal(rng, n):
    return rng.lognormal(size=n)


def section(regressor=normal, curve=0.0, spread=lambda x: 1.0, noise=normal):
    def draw(rng, n):
        x, z = regressor(rng, n), rng.normal(size=n)
        return {"x": x, "z": z, "y": x + curve * x**2 + 0.5 * z + spread(x) * noise(rng, n)}

    return draw


def series(rho=0.0, regressor=0.8, curve=0.0):
    def draw(rng, n):
        x, z = persistent(rng, n, regressor), rng.normal(size=n)
        return {"x": x, "z": z, "t": np.arange(n), "y": x + curve * x**2 + 0.5 * z + persistent(rng, n, rho)}

    return draw


def panel(rho=0.0, curve=0.0):
    def within_units(rng, n, rho):
        values = rng.normal(size=(n // PERIODS, PERIODS))
        values[:, 1:] *= np.sqrt(1 - rho**2)
        return signal.lfilter([1], [1, -rho], values).ravel()

    def draw(rng, n):
        unit, t = np.divmod(np.arange(n), PERIODS)
        effect = rng.normal(size=n // PERIODS)[unit]
        x, z = effect + within_units(rng, n, 0.5), rng.normal(size=n)
        y = x + curve * x**2 + 0.5 * z + effect + within_units(rng, n, rho)
        return {"x": x, "z": z, "y": y, "unit": unit, "t": t}

    return draw


def clusters(rng, n):
    group = np.arange(n) % 10
    x, z = rng.normal(size=10)[group], rng.normal(size=n)
    return {"x": x, "z": z, "y": x + 0.5 * z + rng.normal(size=10)[group] + rng.normal(size=n), "group": group}


def logarithm(rng, n):
    data = section(lognormal)(rng, n)
    return data | {"y": data["y"] - data["x"] + 2 * np.log(data["x"])}


def random_walks(rng, n):
    x, y = rng.normal(size=(2, n)).cumsum(axis=1)
    return {"x": x, "z": rng.normal(size=n), "y": y, "t": np.arange(n)}


def cointegrated(rng, n):
    x, z = rng.normal(size=n).cumsum(), rng.normal(size=n)
    return {"x": x, "z": z, "y": x + 0.5 * z + persistent(rng, n, 0.5), "t": np.arange(n)}


def trending(shared):
    def draw(rng, n):
        data = series(regressor=0.0)(rng, n)
        trend = 4 * data["t"] / n
        return data | {"x": data["x"] + trend, "y": data["y"] + (1 + shared) * trend}

    return draw


def experiment(rng, n):
    x, z = 1.0 * (rng.random(n) < 0.5), rng.normal(size=n)
    return {"x": x, "z": z, "y": 3 * x + z + z**2 + rng.normal(size=n)}


def confounding_curve(rng, n):
    z = rng.normal(size=n)
    x = z**2 + rng.normal(size=n) / 2
    return {"x": x, "z": z, "y": 0.1 * x + z + 0.1 * z**2 + rng.normal(size=n)}


def missing_code(rng, n):
    data = section()(rng, n)
    data["x"][: n // 20] = -999
    return data


def misplaced_point(rng, n):
    data = section()(rng, n)
    data["x"][0] += 10
    return data


def heavy_tails(rng, n):
    return rng.standard_t(5, n)


class Scenario(NamedTuple):
    """The rate reported is of a problem with `assumption`, or of any problem if that is empty."""

    group: str
    name: str
    draw: Callable
    sizes: tuple[int, ...]
    options: dict
    assumption: str = ""


ALL, SMALL, IID, TIME = (50, 500, LARGE), (50, 500), {"vcov": "iid"}, {"time": "t"}
FOCUS = {"focus": "x"}
SCENARIOS = [
    Scenario("sound", "cross-section", section(), ALL, {}),
    Scenario("sound", "cross-section, iid", section(), ALL, IID),
    Scenario("sound", "log-normal regressor, iid", section(lognormal), ALL, IID),
    Scenario("sound", "time series", series(), ALL, TIME),
    Scenario("sound", "time series, iid", series(), ALL, TIME | IID),
    Scenario("sound", "panel", panel(), ALL, TIME),
    Scenario("sound", "panel, iid", panel(), ALL, TIME | IID),
    Scenario("sound", "trending regressor", trending(0.0), ALL, TIME),
    Scenario("other", "spread exp(x/2), iid", section(spread=lambda x: np.exp(x / 2)), SMALL, IID, "linearity"),
    Scenario("other", "log-normal x, spread x, iid", section(lognormal, spread=abs), ALL, IID, "linearity"),
    Scenario("other", "log-normal x, spread √x, iid", section(lognormal, spread=np.sqrt), SMALL, IID, "linearity"),
    Scenario("other", "AR(1) 0.6, iid", series(0.6), SMALL, TIME | IID, "linearity"),
    Scenario("other", "AR(1) 0.9", series(0.9, regressor=0.95), SMALL, TIME, "linearity"),
    Scenario("other", "ten clusters that share x and error", clusters, SMALL, {"cluster": "group"}, "linearity"),
    Scenario("other", "spread exp(x/2), default errors", section(spread=lambda x: np.exp(x / 2)), SMALL, {}),
    Scenario("other", "AR(1) 0.6, default errors", series(0.6), SMALL, TIME),
    Scenario("other", "t(5) errors", section(noise=heavy_tails), SMALL, {}),
    Scenario("other", "cointegrated, AR(1) 0.5", cointegrated, SMALL, TIME),
    Scenario("other", "z² beside a randomised focus", experiment, ALL, FOCUS, "linearity"),
    Scenario("trivial", "0.02x²", section(curve=0.02), (LARGE,), IID),
    Scenario("trivial", "spread exp(x/40), iid", section(spread=lambda x: np.exp(x / 40)), (LARGE,), IID),
    Scenario("trivial", "AR(1) 0.03, iid", series(0.03), (LARGE,), TIME | IID),
    Scenario("trivial", "t(5) errors, iid", section(noise=heavy_tails), (LARGE,), IID),
    Scenario("real", "0.4x²", section(curve=0.4), SMALL, {}, "linearity"),
    Scenario("real", "0.4x², log-normal x", section(lognormal, curve=0.4), SMALL, {}, "linearity"),
    Scenario("real", "2 log x, log-normal x", logarithm, SMALL, {}, "linearity"),
    Scenario("real", "0.4x², time series", series(curve=0.4), SMALL, TIME, "linearity"),
    Scenario("real", "0.4x², panel", panel(curve=0.4), SMALL, TIME, "linearity"),
    Scenario("real", "spread exp(x/2), iid", section(spread=lambda x: np.exp(x / 2)), SMALL, IID, "homoskedasticity"),
    Scenario("real", "AR(1) 0.6, iid", series(0.6), SMALL, TIME | IID, "autocorrelation"),
    Scenario("real", "AR(1) 0.6, panel, iid", panel(0.6), SMALL, TIME | IID, "autocorrelation"),
    Scenario("real", "unrelated random walks", random_walks, SMALL, TIME, "autocorrelation"),
    Scenario("real", "unrelated random walks, iid", random_walks, SMALL, TIME | IID, "autocorrelation"),
    Scenario("real", "a shared trend", trending(1.0), SMALL, TIME, "autocorrelation"),
    Scenario("real", "0.1z², which doubles the focus", confounding_curve, (LARGE,), FOCUS, "linearity"),
    Scenario("real", "5% of x coded -999", missing_code, ALL, {}, "influence"),
    Scenario("real", "one x mistyped by 10", misplaced_point, SMALL, {}, "influence"),
]


def naive_alarms(data):
    """Whether the battery rejects, by the assumption that each test is about."""
    n = len(data["y"])

    def within(columns):
        if "unit" not in data:
            return columns - columns.mean(axis=0)
        units = columns.reshape(-1, PERIODS, *columns.shape[1:])
        return (units - units.mean(axis=1, keepdims=True)).reshape(columns.shape)

    def leftover(outcome, *columns):
        stacked = np.column_stack([np.ones(n), *columns])
        return outcome - stacked @ np.linalg.lstsq(stacked, outcome)[0]

    def r2(outcome, *columns):
        return 1 - leftover(outcome, *columns).var() / outcome.var()

    x = within(np.column_stack([data["x"], data["z"]]))
    e = leftover(within(data["y"]), x)
    fitted, df = data["y"] - e, n - 4 - (n // PERIODS if "unit" in data else 1)
    curved = r2(e, x, within(np.column_stack([fitted**2, fitted**3])))
    durbin_watson = np.square(np.diff(e)).sum() / (e @ e)
    serial = [
        stats.chi2.sf(n * r2(e, x, np.append(0, e[:-1])), 1),
        2 * stats.norm.sf(abs(durbin_watson - 2) * n**0.5 / 2),
    ]
    return {
        "linearity": stats.f.sf(curved / (1 - curved) * df / 2, 2, df) < 0.05,
        "homoskedasticity": stats.chi2.sf(n * r2(e**2, x), 2) < 0.05,
        "autocorrelation": min(serial) < 0.05,
        "normality": stats.shapiro(e[:5000]).pvalue < 0.05,
    }


def rates(scenario, n, replications):
    """The share of replications in which `check`, and the battery, raise the alarm."""
    rng = np.random.default_rng([zlib.crc32(scenario.name.encode()), n])
    alarms = np.zeros(2)
    for _ in range(replications):
        data = scenario.draw(rng, n)
        problems = lw.check(lw.ols("y ~ x + z" + " | unit" * ("unit" in data), data, **scenario.options)).problems
        naive = naive_alarms(data)
        if scenario.assumption:
            alarms += scenario.assumption in problems, naive.get(scenario.assumption, np.nan)
        else:
            alarms += bool(problems), any(naive.values())
    return alarms / replications


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=1000, help="a tenth of this at n = 50,000")
    parser.add_argument("--only", default="", help="scenarios whose group or name contains this")
    arguments = parser.parse_args()
    print("| Group | Data | Problem with | n = 50 | n = 500 | n = 50,000 |\n|---|---|---|---|---|---|")
    for scenario in SCENARIOS:
        if arguments.only in f"{scenario.group} {scenario.name}":
            cells = dict.fromkeys(ALL, "")
            for n in scenario.sizes:
                own, naive = rates(scenario, n, max(1, arguments.replications // (10 if n == LARGE else 1)))
                cells[n] = f"{100 * own:.1f}" + ("" if np.isnan(naive) else f" ({100 * naive:.0f})")
            row = [scenario.group, scenario.name, scenario.assumption or "anything", *cells.values()]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
