"""Time a report on 1,000 rows against importing Matplotlib and drawing as many bare panels. The aim is a ratio under 2.

    python benchmarks/report_speed.py [--repeats 7] [--plot-rows 10000000]

Every run is a fresh process, so imports count on both sides. The report's time includes the fit, the checks and
the explanation. A bare panel is a default figure with the 1,000 points on it, saved as PNG.
With --plot-rows, it times each plot of the rows instead, for a fit of that size.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = """
import numpy as np
rng = np.random.default_rng(0)
x, z, w, noise = rng.normal(size=(4, 1000))
"""
OUTCOMES = {
    "no problems": "y = 1 + x + z + noise",
    "with remedies": "y = 1 + x + 0.5 * x**2 + z + noise * np.exp(z / 2)",
}
REPORT = """
import leastwise as lw
lw.report(lw.ols("y ~ x + z + w", {"y": y, "x": x, "z": z, "w": w}), "report.html")
"""
ROW_PLOTS = (
    "fit",
    "residuals",
    "regressors",
    "scale_location",
    "qq",
    "autocorrelation",
    "influence",
    "added_variable",
    "component_residual",
    "predictions",
    "surface",
)
BARE = """
from matplotlib.figure import Figure
for number in range({panels}):
    figure = Figure()
    figure.subplots().scatter(x, y)
    figure.savefig(f"{{number}}.png")
"""


def seconds(script: str, folder: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    return time.perf_counter() - start


def compare(outcome: str, repeats: int) -> tuple[int, float, float]:
    """The number of panels, and the median seconds of the report and of the bare panels, run in turns."""
    with tempfile.TemporaryDirectory() as folder:
        report = DATA + outcome + REPORT
        # The first run fills the font and bytecode caches, and tells how many panels there are.
        seconds(report, folder)
        panels = Path(folder, "report.html").read_text("utf-8").count("<img ")
        bare = DATA + outcome + BARE.format(panels=panels)
        runs = [(seconds(report, folder), seconds(bare, folder)) for _ in range(repeats)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    return panels, ours, theirs


def time_plots(rows: int) -> None:
    import numpy as np

    import leastwise as lw

    x, z, w, noise = np.random.default_rng(0).normal(size=(4, rows))
    fit = lw.ols(
        "y ~ x + z + w", {"y": x + z + noise, "x": x, "z": z, "w": w, "t": np.arange(rows)}, time="t", vcov="HC1"
    )
    with tempfile.TemporaryDirectory() as folder:
        lw.plot(fit, "coefficients", output=Path(folder, "warm.png"))
        for kind in ROW_PLOTS:
            start = time.perf_counter()
            lw.plot(fit, kind, output=Path(folder, "plot.png"))
            print(f"{kind:20}{time.perf_counter() - start:7.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--plot-rows", type=int)
    arguments = parser.parse_args()
    if arguments.plot_rows:
        time_plots(arguments.plot_rows)
        return
    print(f"{'data':15}{'panels':>7}{'report, s':>11}{'bare, s':>9}{'ratio':>7}")
    for name, outcome in OUTCOMES.items():
        panels, ours, theirs = compare(outcome, arguments.repeats)
        print(f"{name:15}{panels:7}{ours:11.2f}{theirs:9.2f}{ours / theirs:7.2f}")


if __name__ == "__main__":
    main()
