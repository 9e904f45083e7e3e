"""The default p-values and intervals of quantile regression."""

import pickle

import numpy as np
import pytest
from oracles import close, make_data, same_fit, values
from scipy import stats

import leastwise as lw

DATA = make_data(200)


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_one_sample_gives_at_least_the_order_statistics_of_the_sign_test(quantile):
    y = np.sort(np.random.default_rng(0).lognormal(size=2001))
    fit = lw.lad("y ~ 1", {"y": y}, quantile=quantile)
    ranks = np.searchsorted(y, [fit.ci_low["Intercept"], fit.ci_high["Intercept"]])
    beyond = (ranks - stats.binom.ppf([0.025, 0.975], 2001, quantile)) * [-1, 1]
    assert beyond.min() >= -1 and beyond.max() <= 10, beyond


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"time": "t"}, {"weights": "w"}], ids=str)
def test_the_interval_inverts_the_p_value_for_terms_and_combinations(options):
    fit = lw.lad("y ~ x + pos", DATA, quantile=0.3, **options)
    both = lw.wald(fit, "x - 2 * pos")
    for side, ends in [("-pos", (-fit.ci_low["pos"], -fit.ci_high["pos"])), ("x - 2 * pos", (both.low, both.high))]:
        close([lw.wald(fit, f"{side} = {end!r}").p for end in ends], 0.05, 1e-6)
    recoded = lw.lad("y ~ x + pos", DATA.assign(pos=DATA.pos + 2 * DATA.x), quantile=0.3, **options)
    close([recoded.ci_low["x"], recoded.ci_high["x"]], [both.low, both.high], 1e-5)
    close(pickle.loads(pickle.dumps(fit)).tidy(0.9).conf_low.to_numpy(), fit.with_vcov(level=0.9).ci_low)


def test_units_and_frequencies_change_nothing():
    data = DATA.assign(f=1 + DATA.index % 3)
    fit = lw.lad("y ~ x + pos", data, freq="f")
    same_fit(fit, lw.lad("y ~ x + pos", data.loc[data.index.repeat(data.f)]), 1e-6)
    close(lw.lad("y ~ x + pos", data.assign(y=data.y * -1e6, pos=data.pos * 1e-5), freq="f").p, values(fit.p), 1e-5)


def test_the_table_stands_after_the_data_has_changed():
    data = DATA.copy()
    fits = [lw.lad("y ~ x", data), lw.ols("y ~ x | d ~ z1 + z2", data)]
    data.loc[:, "y"] += 1.0
    close(fits[0].ci_low, lw.lad("y ~ x", DATA).ci_low)
    close(fits[1].ci_low, lw.ols("y ~ x | d ~ z1 + z2", DATA).ci_low)
