"""Saved models. Run this file to add a fixture for each fit that lacks one; those that exist are never rewritten."""

import gzip
import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from every_fit import CALLS, DATA, simulated

import leastwise as lw
from leastwise.model.stored import file, records

FIXTURES = Path(__file__).parent / "saved"
NEW = simulated(seed=2).head(40)
MORE = {
    "transforms": lambda: lw.ols(
        "log(size) ~ bs(x, 4) + scale(d) + center(z) + poly(v, 2, raw=True) + fourier(day, 7, 1)", DATA, vcov="iid"
    ),
    "messy": lambda: lw.lasso("log(size) ~ gappy + C(year, min_count=13) + g + x", DATA, impute="indicator", mix=0.5),
    "two ways": lambda: lw.ols("y ~ x", DATA, cluster=["firm", "year"], where="x > -2", exclude=[3]),
    "weak": lambda: lw.liml("y ~ x | d ~ v + size", DATA),
    "series": lambda: lw.ols("diff(log(size)) ~ lag(log(size))", DATA.with_columns(m=1990 + pl.col("t")), time="m"),
    "newey": lambda: lw.ols("y ~ x", DATA.filter(pl.col("t") != 9), time="t", vcov="NW"),
    "driscoll": lambda: lw.ols("y ~ x", DATA, time="year", vcov="DK"),
    "lone level": lambda: lw.ols("y ~ x + C(f * (t > 0))", DATA, cluster="firm", vcov="CR1"),
}
EVERY = CALLS | MORE


def attempt(call):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lw.LeastwiseWarning)
            return call()
    except lw.LeastwiseError:
        return None


def numbers(fit):
    """By name, everything that the fit can compute without its data."""
    new = NEW.with_columns(m=1990 + pl.col("t"))
    calls = {"tidy": lambda: fit.tidy().drop("term"), "importance": lambda: fit.importance().drop("variable")}
    for interval in (None, "confidence", "prediction"):
        for units in (False, True):
            calls[f"{interval} {units}"] = lambda i=interval, u=units: fit.predict(new, i, original_units=u)
    calls["average"] = lambda: fit.predict(new.with_columns(g=pl.lit("new"), firm=99), "prediction", unseen="average")
    later = pl.concat([DATA, DATA.head(3).with_columns(t=pl.col("t") + 240, day=pl.col("day") + pl.duration(days=240))])
    calls["forecast"] = lambda: fit.forecast(3, later.with_columns(m=1990 + pl.col("t"))).select("fit", "low", "high")
    found = {name: attempt(call) for name, call in calls.items()}
    return {name: frame.to_numpy() for name, frame in found.items() if frame is not None}


def refuse(constant):
    raise AssertionError(constant)


@pytest.mark.parametrize("name", EVERY)
def test_a_loaded_fit_is_the_fit(name, tmp_path):
    fit = EVERY[name]()
    loaded = lw.load(path := fit.save(tmp_path / "model.json"))
    assert json.loads(path.read_text(), parse_constant=refuse)["format_version"] == 1
    assert (str(loaded), loaded.to_dict()) == (str(fit), fit.to_dict())
    assert lw.table([loaded]).to_latex() == lw.table([fit]).to_latex()
    before, after = numbers(fit), numbers(loaded)
    assert before.keys() == after.keys()
    for key, values in before.items():
        np.testing.assert_allclose(after[key], values, rtol=1e-12, atol=1e-13, err_msg=key)
    assert loaded.save(tmp_path / "again.json").read_text() == path.read_text()


@pytest.mark.parametrize("name", ["ols", "weights and gaps", "lags", "two ways", "logit", "newey", "driscoll", "ar1"])
def test_a_loaded_fit_gives_the_same_tests(name, tmp_path):
    fit = EVERY[name]()
    loaded, (first, last) = lw.load(fit.save(tmp_path / "model.json")), (f"`{t}`" for t in fit.terms[-2:])
    for hypotheses in ([f"{first} = 2 * {last}"], [f"{first} = 0.1", f"{last} = 0"]):
        assert lw.wald(loaded, *hypotheses).p == pytest.approx(lw.wald(fit, *hypotheses).p, rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"cluster": "year"}, {"time": "t"}])
def test_intervals_for_the_mean_are_the_same_in_larger_data(options, tmp_path):
    data = simulated(6000)
    fit = lw.ols("y ~ x + size + g", data, **options)
    loaded = lw.load(fit.save(tmp_path / "model.json"))
    np.testing.assert_allclose(loaded.predict(data, "confidence"), fit.predict(data, "confidence"), rtol=1e-10)


def unpacked(stem, folder):
    (path := folder / "model.json").write_bytes(gzip.decompress((FIXTURES / f"{stem}.json.gz").read_bytes()))
    return path


@pytest.mark.parametrize("name", EVERY)
def test_files_of_version_1_open(name, tmp_path):
    stem = "v1_" + name.replace(" ", "_")
    loaded, expected = lw.load(unpacked(stem, tmp_path)), np.load(FIXTURES / f"{stem}.npz")
    found = numbers(loaded)
    for key, values in expected.items():
        # A forecast's limits are simulated, from a stream that NumPy may change.
        own = slice(1 if key == "forecast" else None)
        np.testing.assert_allclose(found[key][:, own], values[:, own], rtol=1e-8, atol=1e-10, err_msg=key)
    assert loaded.estimator.title in str(loaded) and lw.table([loaded]).to_text() and loaded.to_dict()


def test_every_record_can_be_found():
    assert all(records.record_named(name).__name__ == name for name in records.HOMES)


@pytest.mark.parametrize(
    "options",
    [{"cluster": "who"}, {"cluster": "who", "vcov": "bootstrap"}, {"panel": "who", "time": "year"}, {"time": "t"}],
)
def test_the_file_has_no_rows_or_cluster_labels(options, tmp_path):
    sizes = []
    for count in (240, 2400):
        data = simulated(count).with_columns(who="secret" + pl.col("firm").cast(str))
        text = lw.ols("y ~ x + d", data, **options).save(tmp_path / "model.json").read_text()
        assert "secret" not in text
        assert sum(repr(value) in text for value in data["x"]) <= 17
        sizes.append(len(text))
    assert sizes[1] < sizes[0] + 4000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "not whole JSON"),
        (lambda text: "[" * 10**6, "not whole JSON"),
        (lambda text: '{"rows": []}', "not a saved model"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "version 2.*Upgrade"),
        (lambda text: text.replace('"nobs": 240', '"nobs": 241'), "damaged"),
        (lambda text: text.replace('"sha256"', '"sha"'), "damaged"),
    ],
)
def test_a_bad_file_is_refused(change, message, tmp_path):
    path = lw.ols("y ~ x", DATA).save(tmp_path / "model.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.load(path)


def test_a_file_cannot_name_other_classes(tmp_path):
    content = json.loads((path := lw.ols("y ~ x", DATA).save(tmp_path / "model.json")).read_text())
    del content["sha256"]
    content["parts"]["estimator"] = {"type": "subprocess.Popen", "fields": {}}
    path.write_text(json.dumps(content | {"sha256": file._checksum(content)}))
    with pytest.raises(lw.LeastwiseError, match="damaged"):
        lw.load(path)


def test_a_file_may_be_laid_out_again(tmp_path):
    path = (fit := lw.ols("y ~ x", DATA)).save(tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True))
    assert str(lw.load(path)) == str(fit)


def test_saving_never_replaces_the_data(tmp_path):
    DATA.write_csv(path := tmp_path / "data.csv")
    with pytest.raises(lw.LeastwiseError, match="is an input"):
        lw.ols("y ~ x", path).save(path)


if __name__ == "__main__":
    for name, call in EVERY.items():
        if not (target := FIXTURES / f"v{file.VERSION}_{name.replace(' ', '_')}.npz").exists():
            path = (fit := call()).save(target.with_suffix(".json"))
            target.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
            path.unlink()
            np.savez_compressed(target, **numbers(fit))
