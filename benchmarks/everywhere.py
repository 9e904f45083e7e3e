"""Each feature through pandas, polars, a CSV file and the command line, at four sizes, beside its fastest peer.

python benchmarks/everywhere.py [PATTERN...] [--rows N...] [--alone]

Every model has default options, a text category, missing values and transforms. A peer is a script in R or Python.
"""

import argparse
import compileall
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter, methodcaller
from pathlib import Path

import numpy as np
from cases import EVERYDAY, adoption, clock, data, groups, instrument, period, units_of_eight, weights, with_gaps
from harness import RSCRIPT, best_time, duration, frames

import leastwise as lw

SIZES = (100, 10_000, 1_000_000, 10_000_000)

# Each script prints the clock and the seconds of reading and of fitting: once cold, then again while that is cheap.
R_SCRIPT = """
suppressMessages({{ {setup} }})
spent <- 0
while (spent < 1) {{
  start <- Sys.time(); d <- data.table::fread("{path}", nThread = 2); middle <- Sys.time()
  answer <- suppressMessages(suppressWarnings({{ {code} }})); times <- as.numeric(c(start, middle, Sys.time()))
  cat(sprintf("%.17g", c(times[3], diff(times), answer)), "\\n"); spent <- spent + times[3] - times[1]
}}
"""
PYTHON_SCRIPT = """
import time, warnings
warnings.simplefilter("ignore")
import numpy as np, polars as pl
{setup}
spent = 0
while spent < 1:
    start = time.time(); d = pl.read_csv("{path}"); middle = time.time()
    d = d.with_columns(log2=pl.col("x2").log(), square3=pl.col("x3") ** 2)
    {code}
    end = time.time()
    print(end, middle - start, end - middle, answer); spent += end - start
"""
SPELLED_OUT = "y ~ x1 + log2 + x3 + square3"


@dataclass(frozen=True)
class Peer:
    """`code` sees the data as `d` and gives x1's estimate. It runs from `least` to `most` rows.

    Outside that range another peer is far quicker, or it takes many minutes.
    """

    name: str
    template: str
    setup: str
    code: str
    least: int = 0
    most: float = float("inf")


def in_r(package, code, name="", **sizes):
    setup = f"library({package})" + "; setFixest_nthreads(0)" * (package == "fixest")
    return Peer(name or package, R_SCRIPT, setup, code, **sizes)


def fixest(arguments, formula=EVERYDAY, term="x1", function="feols", **sizes):
    return in_r("fixest", f'coeftable({function}({formula}, d, lean = TRUE, {arguments}))["{term}", 1]', **sizes)


def estimatr(arguments="", call=f"lm_robust({EVERYDAY}"):
    return in_r("estimatr", f'{call}, data = d, {arguments})$coefficients["x1"]', most=10_000)


def polars_reg(arguments, formula=SPELLED_OUT + " + i.g", function="ols", first="", **sizes):
    code = f'{first}f = polars_reg.{function}("{formula}", data=d, {arguments}); f.se; '
    code += 'answer = f.coefficients[f.names.index("x1")]'
    return Peer("polars-reg", PYTHON_SCRIPT, "import polars_reg", code, **sizes)


@dataclass(frozen=True)
class Feature:
    """`columns` are those that the file has beyond the formula's. Peers agree on x1 to within `tolerance`.

    `then` is work that follows the fit, and `words` the command that does it, with its own options.
    """

    title: str
    peers: list[Peer]
    columns: tuple[str, ...] = ()
    options: dict = field(default_factory=dict)
    function: str = "ols"
    formula: str = EVERYDAY
    tolerance: float = 1e-5
    then: Callable = attrgetter("se")
    words: tuple[str, ...] = ("fit",)

    def run(self, source):
        result = getattr(lw, self.function)(self.formula, source, **self.options)
        if self.function == "ols_by":
            return result["estimate"][1]
        self.then(result)
        return result.coef["x1"]

    def command(self, path):
        words = [self.words[0], path, self.formula, *self.words[1:]]
        for name, value in self.options.items():
            words += [word for one in np.atleast_1d(value) for word in (f"--{name}", str(one))]
        return [sys.executable, "-m", "leastwise", *words]


def staggered(method, peer):
    code = f'answer = diff_diff.{peer}.fit(d.to_pandas(), "y", "unit", "period", "first").overall_att'
    return Feature(
        f"`did` by {method}",
        [Peer("diff-diff", PYTHON_SCRIPT, "import diff_diff", code)],
        ("unit", "period", "first"),
        {"time": "period", "method": method},
        "did",
        "y ~ x1 | unit + period",
        words=("did",),
    )


def makers(rows):
    firms = max(10, rows // 50)
    return {
        "w": weights,
        "t": clock,
        "z": instrument,
        "state": groups(min(50, rows // 10)),
        "firm": groups(firms, ordered=True),
        "year": groups(min(20, rows // 20)),
        "store": groups(max(2, rows // 200)),
        "unit": units_of_eight,
        "period": period,
        "first": adoption,
    }


BINARY, AMOUNTS = "I(y > 1.5)" + EVERYDAY[1:], "abs(y)" + EVERYDAY[1:] + " | firm"
IV = "y ~ log(x2) + x3 + I(x3**2) + g | x1 ~ z"
IV_ESTIMATR = f"iv_robust({EVERYDAY} | z + log(x2) + x3 + I(x3**2) + g"
MATRIX = f"m <- model.frame({EVERYDAY}, d); x <- model.matrix({EVERYDAY}, m)"
HETERO = f"""{MATRIX}; logs <- log(.lm.fit(x, m$y)$residuals^2)
    f <- lm.wfit(x, m$y, exp(.lm.fit(x, logs)$residuals - logs)); chol2inv(f$qr$qr); f$coefficients["x1"]"""
BY_GROUP = f"""{MATRIX}; k <- ncol(x); data.table(i = seq_len(nrow(x)), s = d$store[!is.na(d$x2)])[, {{
    z <- x[i, ]; f <- .lm.fit(z, m$y[i]); u <- z %*% chol2inv(f$qr[1:k, ])
    list(b = f$coefficients, se = sqrt(colSums(u^2 * f$residuals^2 / (1 - rowSums(u * z))))) }}, keyby = s]$b[2]"""
RIDGE = """d = d.drop_nulls(); x = d.select("x1", "log2", "x3", "square3", "g").to_dummies("g", drop_first=True)
    x = x.to_numpy(); sd = x.std(axis=0)
    answer = RidgeCV(np.geomspace(1e-3, 1e3, 10)).fit(x / sd, d["y"].to_numpy()).coef_[0] / sd[0]"""
LASSO = RIDGE.replace("RidgeCV(np.geomspace(1e-3, 1e3, 10))", "LassoCV(cv=10)")
VALIDATE = (
    RIDGE.replace("RidgeCV(np.geomspace(1e-3, 1e3, 10))", "linear_model.LinearRegression()")
    + """
    model_selection.cross_val_score(linear_model.LinearRegression(), x, d["y"].to_numpy(), cv=10)"""
)
WILD_SETUP = "import statsmodels.formula.api as smf; from wildboottest.wildboottest import wildboottest"
WILD = f"""d = d.drop_nulls().to_pandas(); model = smf.ols("{SPELLED_OUT} + g", d)
    wildboottest(model, B=9999, cluster=d.state, seed=0, show=False); answer = model.fit().params["x1"]"""
BATTERY = f"""f <- lm({EVERYDAY}, d); resettest(f); bptest(f); car::vif(f); cooks.distance(f)
    shapiro.test(head(residuals(f), 5000)); coef(f)["x1"]"""
SLOPES = f'f <- lm({EVERYDAY}, na.omit(d)); s <- avg_slopes(f, vcov = "HC2"); coef(f)["x1"]'

FEATURES = {
    "ols": Feature("Least squares", [fixest('vcov = "hc2"', most=1_000_000), estimatr(), polars_reg('vcov="HC2"')]),
    "weights": Feature(
        "Weights",
        [
            fixest('weights = ~w, vcov = "hc2"', most=1_000_000),
            estimatr("weights = w"),
            polars_reg('weights="w", vcov="HC2"'),
        ],
        ("w",),
        {"weights": "w"},
    ),
    "few-clusters": Feature(
        "Up to 50 clusters: CR2, against CR1",
        [fixest("cluster = ~state"), estimatr('clusters = state, se_type = "stata"'), polars_reg('cluster="state"')],
        ("state",),
        {"cluster": "state"},
    ),
    "two-way": Feature(
        "Two-way clusters",
        [fixest("cluster = ~firm + year"), polars_reg('cluster=["firm", "year"]')],
        ("firm", "year"),
        {"cluster": ["firm", "year"]},
    ),
    "time": Feature(
        "Newey-West", [fixest("vcov = NW ~ t", most=10_000), polars_reg('vcov="NW", time="t"')], ("t",), {"time": "t"}
    ),
    "instruments": Feature(
        "Instruments",
        [
            fixest('vcov = "hc1"', IV, "fit_x1"),
            estimatr('se_type = "HC1"', IV_ESTIMATR),
            polars_reg('vcov="HC1"', "y ~ log2 + x3 + square3 + i.g || x1 ~ z", "iv2sls"),
        ],
        ("z",),
        formula=IV,
    ),
    "one-effect": Feature(
        "One absorbed effect",
        [fixest("cluster = ~firm", EVERYDAY + " | firm"), polars_reg('cluster="firm"', SPELLED_OUT + " + i.g | firm")],
        ("firm",),
        formula=EVERYDAY + " | firm",
    ),
    "two-effects": Feature(
        "Firm and year effects",
        [
            fixest("cluster = ~firm", EVERYDAY + " | firm + year"),
            polars_reg('cluster="firm"', SPELLED_OUT + " + i.g | firm + year"),
        ],
        ("firm", "year"),
        formula=EVERYDAY + " | firm + year",
    ),
    "lad": Feature(
        "LAD",
        [
            in_r("quantreg", f'summary(rq({EVERYDAY}, data = d), se = "ker")$coefficients["x1", 1]', most=10_000),
            in_r("quantreg", f'coef(rq({EVERYDAY}, data = d, method = "pfn"))["x1"]', "quantreg pfn", least=10_000),
        ],
        function="lad",
        words=("lad",),
        tolerance=1e-2,
    ),
    "ridge": Feature(
        "Ridge, penalty chosen",
        [
            Peer("scikit-learn", PYTHON_SCRIPT, "from sklearn.linear_model import RidgeCV", RIDGE),
            in_r(
                "MASS",
                f'f <- lm.ridge({EVERYDAY}, d, lambda = 10^(-3:3)); coef(f)[which.min(f$GCV), "x1"]',
                most=1_000_000,
            ),
        ],
        function="ridge",
        words=("ridge",),
        tolerance=0.2,
    ),
    "ar1": Feature(
        "GLS, AR(1) errors",
        [
            Peer(
                "statsmodels",
                PYTHON_SCRIPT,
                "import statsmodels.formula.api as smf",
                f'f = smf.glsar("{SPELLED_OUT} + g", d.to_pandas(), rho=1).iterative_fit(); answer = f.params["x1"]',
            )
        ],
        ("t",),
        {"errors": "ar1", "time": "t"},
        "gls",
        tolerance=0.05,
    ),
    "hetero": Feature("GLS, estimated weights", [in_r("stats", HETERO, "R lm.wfit")], (), {"errors": "hetero"}, "gls"),
    "logit": Feature(
        "Logit",
        [
            fixest('family = "logit", vcov = "hc1"', BINARY, function="feglm"),
            in_r("stats", f'summary(glm({BINARY}, binomial, d))$coefficients["x1", 1]', "R glm", most=10_000),
            polars_reg('vcov="HC1"', function="logit", first='d = d.with_columns(y=(pl.col("y") > 1.5) * 1.0); '),
        ],
        function="logit",
        formula=BINARY,
        words=("logit",),
        tolerance=1e-4,
    ),
    "poisson": Feature(
        "Poisson, one absorbed effect",
        [fixest("cluster = ~firm", AMOUNTS, function="fepois")],
        ("firm",),
        function="poisson",
        formula=AMOUNTS,
        words=("poisson",),
        tolerance=1e-4,
    ),
    "did": staggered("imputation", "ImputationDiD()"),
    "did-cohort": staggered("cohort", 'CallawaySantAnna(control_group="not_yet_treated")'),
    "groups": Feature(
        "`ols_by`",
        [in_r("data.table", BY_GROUP)],
        ("store",),
        {"by": "store"},
        "ols_by",
        words=("fit", "--format", "csv"),
    ),
    "bootstrap": Feature(
        "Wild cluster bootstrap",
        [Peer("wildboottest", PYTHON_SCRIPT, WILD_SETUP, WILD, most=10_000)],
        ("state",),
        {"cluster": "state", "vcov": "bootstrap"},
        then=attrgetter("p"),
    ),
    "check": Feature("Fit and `check`", [in_r("lmtest", BATTERY, "lmtest and car")], then=lw.check, words=("check",)),
    "explain": Feature(
        "Fit and `explain`", [in_r("marginaleffects", SLOPES, most=1_000_000)], then=lw.explain, words=("explain",)
    ),
    "lasso": Feature(
        "Lasso, penalty chosen",
        [Peer("scikit-learn", PYTHON_SCRIPT, "from sklearn.linear_model import LassoCV", LASSO)],
        function="lasso",
        words=("lasso",),
        tolerance=0.5,
    ),
    "validate": Feature(
        "Fit and `validate`",
        [Peer("scikit-learn", PYTHON_SCRIPT, "from sklearn import linear_model, model_selection", VALIDATE)],
        then=lw.validate,
        words=("validate",),
    ),
    "predict": Feature(
        "Fit and `predict`, with intervals",
        [in_r("stats", f'f <- lm({EVERYDAY}, d); p <- predict(f, d, interval = "confidence"); coef(f)["x1"]', "R lm")],
        then=methodcaller("predict", interval="confidence"),
        words=("predict", "--interval", "confidence"),
    ),
}


def time_peer(peer, path):
    """Seconds in memory (twice, for pandas and polars), from the file and as a whole process; and the answer."""
    script = Path(path).with_suffix(".script")
    script.write_text(peer.template.format(setup=peer.setup, path=path, code=peer.code))
    program, processes, runs = RSCRIPT if peer.template is R_SCRIPT else sys.executable, [], []
    while not processes or (len(processes) < 2 and processes[0] < 2):
        launched = time.time()
        done = subprocess.run([program, script], capture_output=True, text=True, timeout=600)
        if done.returncode:
            raise RuntimeError((done.stderr.strip().splitlines() or ["killed"])[-1])
        lines = [list(map(float, line.split())) for line in done.stdout.splitlines()]
        processes.append(lines[0][0] - launched)
        runs += lines
    _, reading, fitting, answers = np.transpose(runs)
    return [fitting.min(), fitting.min(), (reading + fitting).min(), min(processes)], answers[0]


def measure(feature, rows, with_peers):
    """One cell of the table: the ratio for each interface."""
    extras = {name: makers(rows)[name] for name in feature.columns}
    pandas, polars = frames(data(rows, 3, g=groups(6), x2=with_gaps, **extras), ("g",))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "data.csv"))
        polars.write_csv(path)
        timed = [best_time(lambda source=source: feature.run(source), 0.5) for source in (pandas, polars, path)]
        timed.append(best_time(lambda: subprocess.run(feature.command(path), check=True, stdout=subprocess.DEVNULL), 1))
        ours, others = np.array([seconds for seconds, _ in timed]), {}
        for peer in feature.peers if with_peers else ():
            if peer.least <= rows <= peer.most and (RSCRIPT or peer.template is not R_SCRIPT):
                try:
                    others[peer.name], answer = time_peer(peer, path)
                except (RuntimeError, subprocess.TimeoutExpired) as error:
                    print(f"    {peer.name} failed: {error}", file=sys.stderr)
                    continue
                if not np.isclose(answer, timed[0][1], rtol=feature.tolerance):
                    print(f"    {peer.name} DISAGREES: {answer} against {timed[0][1]}", file=sys.stderr)
    times = "; ".join(f"{name} {' / '.join(map(duration, each))}" for name, each in {"ours": ours, **others}.items())
    print(f"    {feature.title}, {rows:,} rows: {times}", file=sys.stderr, flush=True)
    if not others:
        return " / ".join(map(duration, ours))
    ratios = np.min(list(others.values()), axis=0) / ours
    return " / ".join(f"**{ratio:.1f}**" if ratio < 1.95 else f"{ratio:.{int(ratio < 9.95)}f}" for ratio in ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help=f"run only the features that match, of {', '.join(FEATURES)}")
    parser.add_argument("--rows", nargs="+", type=int, default=SIZES)
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    # An installed package has its bytecode; a checkout may not.
    compileall.compile_dir(Path(lw.__file__).parent, quiet=1)
    print(f"| Feature | {' | '.join(f'{rows:,} rows' for rows in arguments.rows)} |")
    print("|---" * (1 + len(arguments.rows)) + "|")
    for key, feature in FEATURES.items():
        if not arguments.patterns or any(re.fullmatch(pattern, key) for pattern in arguments.patterns):
            cells = [measure(feature, rows, not arguments.alone) for rows in arguments.rows]
            print(f"| {feature.title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
