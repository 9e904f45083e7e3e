"""The numbers of a broad grid of calls, so that a change in any of them is a decision and not an accident.

Other tests show that they are right. After a deliberate change, `python tests/test_pinned.py` rewrites the file.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from grid import CELLS, fitted, must_refuse, panel

import leastwise as lw

FILE = Path(__file__).with_name("pinned.jsonl")
WORKING = [cell for cell in CELLS if not must_refuse(*cell)]
DATA = panel()


def numbers(cell):
    fit = fitted(*cell, DATA)
    inference = [getattr(fit, name)["d"] for name in ("coef", "se", "df", "p", "ci_low")]
    checks = [finding.tests[0].statistic for finding in lw.check(fit).values() if finding.tests]
    return [*inference, fit.se["x"], fit.f.p, fit.r2, fit.sigma, fit.aic, fit.predict()["fit"].sum(), *checks]


@pytest.fixture(scope="module")
def pinned():
    return {tuple(cell): values for *cell, values in map(json.loads, FILE.read_text().splitlines())}


@pytest.mark.parametrize("cell", WORKING, ids="-".join)
def test_the_numbers_are_as_pinned(pinned, cell):
    found = np.array(numbers(cell))
    np.testing.assert_allclose(np.where(np.isinf(found), np.nan, found), np.array(pinned[cell], float), rtol=1e-7)


if __name__ == "__main__":
    rows = ([*cell, [float(f"{x:.9g}") if np.isfinite(x) else None for x in numbers(cell)]] for cell in WORKING)
    FILE.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
