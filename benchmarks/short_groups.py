"""The bias of logit and probit with absorbed effects in short groups, before and after the default correction.

    python benchmarks/short_groups.py        the table in docs/binary-and-counts.md

Each cell is one panel of 120,000 rows, whose effects are correlated with the regressor. Exits 1 if a result that is
not refused is off by more than 10%.
"""

import sys

import numpy as np

import leastwise as lw

ROWS, MOST_BIAS = 120_000, 0.1
PERIODS = (2, 3, 4, 6, 10, 20)


def panel(rng, name, periods, slope, regressor):
    unit = np.arange(ROWS) // periods
    effect = rng.normal(size=ROWS // periods)[unit] / 2
    x = rng.normal(size=ROWS) + effect
    x = 1.0 * (x > 0) if regressor == "binary" else x
    error = rng.logistic(size=ROWS) if name == "logit" else rng.normal(size=ROWS)
    return {"unit": unit, "x": x, "one": np.ones(ROWS), "y": 1.0 * (slope * (x - x.mean()) + effect + error > 0)}


def bias(name, data, slope, **options):
    try:
        return getattr(lw, name)("y ~ x | unit", data, **options).coef["x"] / slope - 1
    except lw.LeastwiseError:
        return None


def main():
    rng, worst = np.random.default_rng(0), 0.0
    print(f"| Model | Regressor | Slope | {' | '.join(f'{own} periods' for own in PERIODS)} |")
    print("|---" * (3 + len(PERIODS)) + "|")
    # Weights take the exact cure away from logit.
    for name, options in (("logit", {}), ("logit", {"weights": "one"}), ("probit", {})):
        for regressor, slope in (
            ("normal", 0.5),
            ("normal", 1),
            ("normal", 2),
            ("normal", 4),
            ("binary", 1),
            ("binary", 3),
        ):
            cells = []
            for periods in PERIODS:
                data = panel(rng, name, periods, slope, regressor)
                before, after = bias(name, data, slope, correction="none"), bias(name, data, slope, **options)
                worst = max(worst, abs(after or 0.0))
                cells.append(" → ".join("refused" if own is None else f"{own:z.0%}" for own in (before, after)))
            print(f"| {name}{', weighted' * bool(options)} | {regressor} | {slope} | {' | '.join(cells)} |", flush=True)
    return int(worst > MOST_BIAS)


if __name__ == "__main__":
    sys.exit(main())
