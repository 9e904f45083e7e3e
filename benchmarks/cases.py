"""The work that is timed: data, our call, and the peers' calls."""

from functools import cache, partial

import numpy as np
import peers
from harness import Case, R

import leastwise as lw


def formula(count):
    return "y ~ " + " + ".join(f"x{j}" for j in range(1, count + 1))


def data(rows, count, **extras):
    """Each of `extras` makes a column from the generator and the row count, and may change the others."""
    generator = np.random.default_rng(rows + count)
    columns = {f"x{j}": generator.normal(j % 3, 1, rows) for j in range(1, count + 1)}
    columns["y"] = sum(columns.values()) / 2 + generator.normal(size=rows)
    for name, make in extras.items():
        columns[name] = make(generator, rows, columns)
    return columns


def groups(count, ordered=False, sizes=None):
    """Group numbers, with an effect on x1 and y."""

    def make(generator, rows, columns):
        codes = np.arange(rows) * count // rows if ordered else generator.choice(count, rows, p=sizes)
        return with_effects(generator, codes, columns)

    return make


def with_effects(generator, codes, columns):
    effects = generator.normal(size=codes.max() + 1)[codes]
    columns["x1"] += effects / 2
    columns["y"] += effects
    return codes


def nearby_firms(generator, rows, columns):
    firms = rows // 100
    moves = (generator.random(rows) < 0.04) * generator.integers(-5, 6, rows)
    home = generator.integers(firms, size=columns["worker"].max() + 1)[columns["worker"]]
    return with_effects(generator, (home + moves).clip(0, firms - 1), columns)


def weights(generator, rows, columns):
    return generator.uniform(0.5, 2, rows)


def clock(generator, rows, columns):
    return np.arange(rows)


def persistent(generator, rows, columns):
    from scipy.signal import lfilter

    return columns["x1"] + lfilter([1], [1, -0.6], generator.normal(size=rows))


def instrument(generator, rows, columns):
    return columns["x1"] + generator.normal(size=rows)


def events(generator, rows, columns):
    return 1.0 * (columns["y"] - columns["y"].mean() > 2 * generator.logistic(size=rows))


def counts(generator, rows, columns):
    return 1.0 * generator.poisson(np.exp((columns["y"] - columns["y"].mean()) / 3))


def with_outcome(make, *arguments, **extras):
    """The outcome is remade last, from the linear one."""
    columns = data(*arguments, **extras, outcome=make)
    columns["y"] = columns.pop("outcome")
    return columns


def with_gaps(generator, rows, columns):
    return np.where(generator.random(rows) < 0.03, np.nan, np.exp(columns["x2"]))


@cache
def banded_covariance():
    return 0.6 ** np.abs(np.subtract.outer(np.arange(3000), np.arange(3000)) / 20)


def ours(text, estimator=lw.ols, **options):
    def run(frame):
        fit = estimator(text, frame, **options)
        return fit.coef["x1"], fit.se["x1"]

    return run


def ours_with_intervals(text, **options):
    def run(frame):
        fit = lw.ols(text, frame, **options)
        return fit.coef["x1"], fit.ci_low["x1"]

    return run


def ours_by(frame):
    result = lw.ols_by(formula(3), frame, by="g", vcov="iid")
    return result["estimate"][1], result["std_error"][1]


def plain(title, target, rows, count, vcov, slow_peers=True):
    text, kind = formula(count), vcov or "HC2"
    others = {"polars-reg": peers.polars_reg(text, vcov=kind), "fixest": peers.fixest(text, f'vcov = "{kind.lower()}"')}
    others["pyfixest"] = peers.pyfixest(text, vcov=kind)
    if slow_peers:
        others["statsmodels"] = peers.statsmodels(text, cov_type="nonrobust" if kind == "iid" else kind)
    if slow_peers and kind == "iid":
        others |= {"polars-ols": peers.polars_ols(text), "R lm": peers.lm(text)}
    return Case(
        title, target, partial(data, rows, count), ours(text, vcov=vcov), others, tolerance=1e-4 if rows < 1e5 else 1e-5
    )


def absorbed(title, target, rows, text_keys=False, hard=False, **keys):
    text, cluster = f"{formula(4)} | {' + '.join(keys)}", {"CRV1": "worker"}
    others = {"fixest": peers.fixest(text, "cluster = ~worker"), "pyfixest": peers.pyfixest(text, vcov=cluster)}
    if not hard:
        others["polars-reg"] = peers.polars_reg(text, keep=1, cluster="worker")
    else:
        others["pyfixest"] = peers.pyfixest(text, solver="lsmr", vcov=cluster)
    names = tuple(name for name in keys if text_keys and name != "year")
    return Case(title, target, partial(data, rows, 4, **keys), ours(text, cluster="worker"), others, names, 1e-3)


def poisson(title, vcov):
    text, keys = (
        f"{F4} | worker + firm + year",
        {"worker": groups(60_000, True), "firm": groups(3000), "year": groups(20)},
    )
    others = {
        "fixest": peers.fixest(text, "cluster = ~worker", function="fepois"),
        "pyfixest": peers.pyfixest_poisson(text, vcov={"CRV1": "worker"}),
    }
    make = partial(with_outcome, counts, 1_200_000, 4, **keys)
    return Case(title, 3, make, ours(text, lw.poisson, cluster="worker", vcov=vcov), others, tolerance=2e-3)


def period(generator, rows, columns):
    return np.arange(rows) % 8 + 1


def adoption(generator, rows, columns):
    """For a panel of eight periods. It makes x1 the treatment, and gives its first period, or 0 for never."""
    first = generator.choice([0, 3, 4, 5, 6, 7], columns["unit"].max() + 1)[columns["unit"]]
    columns["x1"] = 1.0 * ((first > 0) & (columns["period"] >= first))
    columns["y"] += columns["x1"] * (1 + (columns["period"] - first) / 5)
    return first


def units_of_eight(generator, rows, columns):
    return with_effects(generator, np.arange(rows) // 8, columns)


def staggered(method, target, peer):
    make = partial(data, 800_000, 1, unit=units_of_eight, period=period, first=adoption)
    own = ours("y ~ x1 | unit + period", lw.did, time="period", method=method)
    return Case(f"800k rows of 100k units, `did` by {method}", target, make, own, {"diff-diff": peer}, tolerance=1e-3)


EVERYDAY = "y ~ x1 + log(x2) + x3 + I(x3**2) + g"
F4, F6, F8 = formula(4), formula(6), formula(8)
IV = "y ~ x2 + x3 + x4 + x5 + x6 + x7 + x8 | x1 ~ z1 + z2"
ZIPF = (lambda sizes: sizes / sizes.sum())(1 / np.arange(1, 50_001))
WORKERS = groups(300_000, ordered=True)
BY_GROUP = """x <- as.data.table(d); r <- x[, {f <- .lm.fit(cbind(1, x1, x2, x3), y)
    list(b = f$coefficients, se = sqrt(diag(chol2inv(f$qr[1:4, ])) * sum(f$residuals^2) / (.N - 4)))}, keyby = g]
    c(r$b[2], r$se[2])"""

CASES = {
    "ols-small": plain("1,000 × 5, `iid`", 2, 1000, 5, "iid"),
    "ols-long": plain("3M × 12, `iid`", 5, 3_000_000, 12, "iid"),
    "ols-wide": plain("120k × 240, `iid`", 8, 120_000, 240, "iid"),
    "ols-hc3": plain("2M × 12, `HC3`", 5, 2_000_000, 12, "HC3", slow_peers=False),
    "ols-default": plain("2M × 12, our default against their HC2", 4, 2_000_000, 12, None, slow_peers=False),
    "ols-default-small": plain("1,000 × 5, our default against their HC2", 2, 1000, 5, None),
    "ols-category": Case(
        "600k × 4 and a text category of 120 levels, `iid`",
        10,
        partial(data, 600_000, 4, g=groups(120)),
        ours(F4 + " + g", vcov="iid"),
        {
            "fixest": peers.fixest(F4 + " + g", 'vcov = "iid"'),
            "pyfixest": peers.pyfixest(F4 + " + g", vcov="iid"),
            "R lm": peers.lm(F4 + " + g"),
        },
        ("g",),
    ),
    "remedy-cr1": Case(
        "3M × 8, weights, CR1 on 15k clusters",
        4,
        partial(data, 3_000_000, 8, g=groups(15_000), w=weights),
        ours(F8, weights="w", cluster="g", vcov="CR1"),
        {
            "polars-reg": peers.polars_reg(F8, weights="w", cluster="g"),
            "fixest": peers.fixest(F8, "weights = ~w, cluster = ~g"),
        },
    ),
    "remedy-cr2": Case(
        "20k × 6, CR2 on 100 clusters",
        2,
        partial(data, 20_000, 6, g=groups(100)),
        ours(F6, cluster="g"),
        {
            "estimatr": R(
                "estimatr", f'f <- lm_robust({F6}, d, clusters = g); c(f$coefficients["x1"], f$std.error["x1"])'
            )
        },
    ),
    "remedy-bootstrap": Case(
        "20k × 4, wild bootstrap on 40 clusters, 9,999 draws",
        2,
        partial(data, 20_000, 4, g=groups(40)),
        ours_with_intervals(F4, cluster="g", vcov="bootstrap"),
        {"wildboottest": peers.wildboottest(F4, "g")},
    ),
    "remedy-nw": Case(
        "1M × 6, Newey-West, 12 lags",
        5,
        partial(data, 1_000_000, 6, t=clock),
        ours(F6, time="t", vcov="NW", lags=12),
        {
            "polars-reg": peers.polars_reg(F6, vcov="NW", time="t", bandwidth=12),
            "fixest": peers.fixest(F6, "vcov = NW(12) ~ t", keep=1),
        },
        tolerance=1e-4,
    ),
    "remedy-iv": Case(
        "2M × 8, 2SLS, HC1",
        6,
        partial(data, 2_000_000, 8, z1=instrument, z2=instrument),
        ours(IV, vcov="HC1"),
        {
            "polars-reg": peers.polars_reg(IV.replace("|", "||"), "iv2sls", vcov="HC1"),
            "fixest": R("fixest", f'coeftable(feols({IV}, d, lean = TRUE, vcov = "hc1"))["fit_x1", 1:2]'),
        },
        tolerance=1e-5,
    ),
    "remedy-lad": Case(
        "200k × 6, LAD",
        2,
        partial(data, 200_000, 6),
        ours(F6, lw.lad),
        {"quantreg pfn": R("quantreg", f'coef(rq({F6}, data = d, method = "pfn"))["x1"]')},
    ),
    "remedy-ar1": Case(
        "500k × 6, GLS with AR(1) errors",
        2,
        partial(data, 500_000, 6, t=clock, y=persistent),
        ours(F6, lw.gls, errors="ar1", time="t", vcov="iid"),
        {"statsmodels": peers.statsmodels_ar1(F6)},
        tolerance=1e-4,
    ),
    "remedy-hetero": Case(
        "1M × 6, GLS with estimated weights",
        2,
        partial(data, 1_000_000, 6),
        ours(F6, lw.gls, errors="hetero", vcov="iid"),
        {"polars-reg": peers.polars_reg_hetero(F6)},
    ),
    "remedy-known": Case(
        "3,000 × 6, GLS with a known covariance",
        2,
        partial(data, 3000, 6),
        lambda frame: ours(F6, lw.gls, errors=banded_covariance())(frame),
        {"statsmodels": peers.statsmodels_gls(F6, banded_covariance)},
    ),
    "remedy-ridge": Case(
        "1M × 20, ridge",
        2,
        partial(data, 1_000_000, 20),
        ours(formula(20), lw.ridge, penalty=1000),
        {"scikit-learn": peers.sklearn_ridge(formula(20), 1000)},
    ),
    "absorbed-one": absorbed("2.4M × 4, 300k workers", 2, 2_400_000, worker=WORKERS),
    "absorbed-three": absorbed(
        "the same with 12k firms and year", 3, 2_400_000, worker=WORKERS, firm=groups(12_000), year=groups(8)
    ),
    "absorbed-hard": absorbed(
        "800k × 4, 4% moving to a nearby firm", 4, 800_000, hard=True, worker=groups(100_000, True), firm=nearby_firms
    ),
    "absorbed-shuffled": absorbed("2.4M × 4, 300k workers, shuffled", 1, 2_400_000, worker=groups(300_000)),
    "absorbed-large": absorbed(
        "1M × 4, three large effects", 1, 1_000_000, worker=groups(100_000), firm=groups(50_000), job=groups(30_000)
    ),
    "absorbed-skewed": absorbed(
        "1M × 4, a few huge firms among 50k",
        1,
        1_000_000,
        worker=groups(125_000, True),
        firm=groups(50_000, sizes=ZIPF),
    ),
    "absorbed-text": absorbed(
        "1M × 4, shuffled text keys", 1, 1_000_000, text_keys=True, worker=groups(100_000), firm=groups(5000)
    ),
    "glm-logit": Case(
        "1.5M × 10, logit, HC1",
        4,
        partial(with_outcome, events, 1_500_000, 10),
        ours(formula(10), lw.logit, vcov="HC1"),
        {
            "glum": peers.glum_logit(formula(10)),
            "polars-reg": peers.polars_reg(formula(10), "logit", vcov="HC1"),
            "fixest": peers.fixest(formula(10), 'family = "logit", vcov = "hc1"', function="feglm"),
        },
        tolerance=1e-4,
    ),
    "glm-poisson": poisson("1.2M × 4, Poisson with 60k workers, 3k firms and year, CR1", "CR1"),
    "glm-poisson-default": poisson("the same with our default against their CR1", None),
    "did-imputation": staggered("imputation", 5, peers.diff_diff("ImputationDiD")),
    "did-cohort": staggered("cohort", 2, peers.diff_diff("CallawaySantAnna", control_group="not_yet_treated")),
    "validate": Case(
        "1M × 20, the fit and `validate` in ten folds",
        10,
        partial(data, 1_000_000, 20),
        lambda frame: [lw.validate(lw.ols(formula(20), frame)).results[0].rmse],
        {"scikit-learn": peers.cross_validated},
        tolerance=1e-4,
    ),
    "lasso": Case(
        "400k × 60, `lasso` with its penalty from ten folds",
        10,
        partial(data, 400_000, 60),
        ours(formula(60), lw.lasso),
        {"scikit-learn": peers.lasso_cv},
        tolerance=5e-3,
    ),
    "groups": Case(
        "`ols_by`: 1M × 3, 5,000 groups, `iid`",
        2,
        partial(data, 1_000_000, 3, g=groups(5000)),
        ours_by,
        {"data.table": R("data.table", BY_GROUP), "polars-ols": peers.polars_ols(formula(3), "g")},
    ),
}
