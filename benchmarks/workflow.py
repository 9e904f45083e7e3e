"""Time what surrounds the fit: the command line, `check`, `explain` and `predict`."""

import compileall
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from cases import data, formula, groups
from harness import best_time, duration
from scipy import stats
from statsmodels.stats import diagnostic, outliers_influence, stattools
from statsmodels.tsa.stattools import acf

import leastwise as lw


def process(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def statsmodels_battery(text, frame):
    fit = smf.ols(text, frame).fit()
    residuals, regressors, influence = fit.resid, fit.model.exog, fit.get_influence()
    return (
        diagnostic.linear_reset(fit, power=3),
        diagnostic.het_breuschpagan(residuals, regressors),
        diagnostic.het_white(residuals, regressors),
        stattools.durbin_watson(residuals),
        acf(residuals, nlags=10, qstat=True, fft=True),
        diagnostic.acorr_breusch_godfrey(fit, 4),
        [outliers_influence.variance_inflation_factor(regressors, j) for j in range(1, regressors.shape[1])],
        stats.shapiro(residuals[:5000]),
        diagnostic.lilliefors(residuals),
        stattools.jarque_bera(residuals),
        influence.cooks_distance,
    )


def show(title, ours, other, name, target):
    own, theirs = best_time(ours, 2)[0], best_time(other, 2)[0] if callable(other) else other
    missed = " (missed)" * (theirs / own < target)
    print(
        f"| {title} | {duration(own)} | {name}, {duration(theirs)} | {theirs / own:.1f}× | {target:g}×{missed} |",
        flush=True,
    )


def main():
    warnings.simplefilter("ignore")
    # An installed package has its bytecode; a checkout may not.
    compileall.compile_dir(Path(lw.__file__).parent, quiet=1)
    print("| Work | leastwise | Compared with | Ratio | Target |\n|---|---|---|---|---|")
    path, wages = str(lw.example("wages")), "wage ~ education + experience + gender"
    script = (
        "import pandas, statsmodels.formula.api as smf\n"
        f"print(smf.ols({wages!r}, pandas.read_csv({path!r})).fit().summary())"
    )
    title = "`leastwise fit` on a small CSV, whole process"
    show(title, process("-m", "leastwise", "fit", path, wages), process("-c", script), "a statsmodels script", 3)
    text = formula(8)
    for rows, target in ((100, 2), (10_000, 2), (400_000, 30)):
        frame = pd.DataFrame(data(rows, 8) | {"t": np.arange(rows)})
        show(
            f"Fit and `check`, {rows:,} × 8, with `time`",
            lambda frame=frame: lw.check(lw.ols(text, frame, time="t", vcov="iid")),
            lambda frame=frame: statsmodels_battery(text, frame),
            "the same tests in statsmodels",
            target,
        )
    for clusters in (50, 400, 2000, 100_000):
        frame = pd.DataFrame(data(1_000_000, 8, g=groups(clusters)))
        show(
            f"Default errors on {clusters:,} clusters, 1M × 8",
            lambda frame=frame: lw.ols(text, frame, cluster="g").p,
            lambda frame=frame: lw.ols(text, frame, cluster="g", vcov="CR1").p,
            "our CR1",
            0.5,
        )
    frame = pd.DataFrame(data(1_000_000, 8))
    curved = text + " + I(x1**2) + x2:x3"
    fit, peer = lw.ols(curved, frame), smf.ols(curved, frame).fit(cov_type="HC2")
    show(
        "`explain`, 1M × 8 with a square and a product",
        lambda: lw.explain(fit),
        lambda: lw.ols(curved, frame),
        "our fit",
        0.5,
    )
    show(
        "`predict` with confidence intervals, the same",
        lambda: fit.predict(frame, "confidence"),
        lambda: peer.get_prediction(frame).conf_int(),
        "statsmodels",
        2,
    )


if __name__ == "__main__":
    main()
