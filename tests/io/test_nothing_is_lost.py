"""No output replaces an input, a change to the data never passes unseen, and nothing private leaks."""

import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import close, make_data, same_fit
from threadpoolctl import threadpool_info

import leastwise as lw
from leastwise.blocks import machine

DATA = make_data()[["y", "x", "z", "g", "site"]]
STORED = DATA.add_prefix("old_")
NAMES = dict(zip(STORED, DATA, strict=True))
OPENERS = {
    "scan": lambda at: pl.scan_csv(at / "1.csv").rename(NAMES),
    "scan of a glob": lambda at: pl.scan_csv(at / "*.csv").rename(NAMES).filter(pl.col("x") > -9),
    "join": lambda at: pl.LazyFrame({"g": ["a", "b"]}).join(pl.scan_csv(at / "1.csv").rename(NAMES), on="g"),
    "dask": lambda at: dd.read_csv(at / "*.csv").rename(columns=NAMES),
    "delayed": lambda at: dd.from_delayed([dask.delayed(pd.read_csv)(at / "1.csv")]).rename(columns=NAMES),
}


def sort_in_place(frame):
    with warnings.catch_warnings(action="ignore"):  # pandas 3.1 deprecates this, but users still do it
        frame.sort_values("x", inplace=True)


def assert_kept(path, data, formula="y ~ x"):
    before, fit = path.read_bytes(), lw.ols(formula, data)
    other = lw.ols(formula, make_data().join(STORED))
    for save in (
        lambda: fit.predict(output=path),
        lambda: other.predict(data, output=path),
        lambda: lw.table([other, fit]).save(path),
        lambda: lw.table(lw.describe(data)).save(path),
    ):
        with pytest.raises(lw.LeastwiseError, match="an input"):
            save()
    assert path.read_bytes() == before
    # Earlier results are no inputs.
    for _ in range(2):
        fit.predict(output=path.parent.parent / "predicted.csv")
        lw.table(fit).save(path.parent.parent / "table.csv")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(3):
        STORED.to_csv(tmp_path / "data" / f"{number}.csv", index=False)
    return tmp_path / "data"


@pytest.mark.parametrize("opener", OPENERS)
def test_the_file_behind_a_query_is_kept(folder, opener):
    assert_kept(folder / "1.csv", OPENERS[opener](folder))


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_the_file_that_a_frame_was_read_from_is_kept(folder, read):
    assert_kept(folder / "1.csv", read(folder / "1.csv"), "old_y ~ old_x")


def test_a_pickled_fit_keeps_its_file(folder):
    fit = pickle.loads(pickle.dumps(lw.ols("old_y ~ old_x", folder / "1.csv")))
    with pytest.raises(lw.LeastwiseError, match="an input"):
        lw.table(fit).save(folder / "1.csv")


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("words", [["predict"], ["fit"], ["fit", "--format", "json"]], ids=" ".join)
def test_output_that_is_cut_off_is_an_error(tmp_path, words, unbuffered):
    import resource

    with (tmp_path / "out").open("wb") as file:
        done = subprocess.run(
            [sys.executable, "-B", "-m", "leastwise", *words, "example:wages", "wage ~ education"],
            stdout=file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
        )
    assert (done.returncode, b"Cannot write" in done.stderr) == (2, True)


def test_a_frame_that_changes_later_changes_no_result():
    expected = lw.ols("y ~ x + g", DATA.copy())
    frames = DATA.copy(), pl.from_pandas(DATA)
    fits = [lw.ols("y ~ x + g", frame) for frame in frames]
    frames[0].loc[3, "y"] = 99.0
    sort_in_place(frames[0])
    frames[1][3, "y"] = 99.0
    frames[1].extend(frames[1][:5])
    if int(pd.__version__[0]) >= 3:
        assert fits[0].residuals().equals(expected.residuals())
        assert fits[0].predict().equals(expected.predict())
    close(fits[1].residuals().to_numpy(), expected.residuals().to_numpy())
    same_fit(fits[1].with_vcov(cluster="site"), expected.with_vcov(cluster="site"))


def swap(values, a, b):
    values[[a, b]] = values[[b, a]]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: swap(data["y"], 3, 1024),
        lambda data: np.put(data["y"], 7, np.nextafter(data["y"][7], 0)),
        lambda data: data["x"].sort(),
        lambda data: swap(data["k"], 0, 1),
    ],
)
@pytest.mark.parametrize("structured", [False, True])
def test_any_change_to_arrays_is_an_error(change, structured):
    x, noise = np.random.default_rng(0).normal(size=(2, 5105))
    data = {"x": x, "y": 1e9 + x + noise, "k": np.arange(5105) % 9}
    data = np.rec.fromarrays(list(data.values()), names=list(data)) if structured else data
    fit = lw.ols("y ~ x", data, cluster="k")
    change(data)
    for use in (
        fit.residuals,
        fit.predict,
        fit.refit,
        lambda: fit.with_vcov("HC1"),
        lambda: lw.slopes(fit.refit("y ~ x")),
    ):
        with pytest.raises(lw.LeastwiseError, match="has changed"):
            use()


def test_lists_that_change_cannot_meet_old_rows():
    data = DATA.to_dict("list")
    fit = lw.ols("y ~ x", data)
    before = fit.residuals()
    for values in data.values():
        values.reverse()
    assert fit.residuals().equals(before)
    with pytest.raises(lw.LeastwiseError, match="has changed"):
        fit.refit("y ~ x + z")


def test_a_column_added_after_the_fit_can_be_used():
    frame = DATA.copy()
    fit = lw.ols("y ~ x", frame)
    frame["z"], frame["more"] = frame.z**2, frame.z
    same_fit(fit.refit("y ~ x + z + more"), lw.ols("y ~ x + z + more", frame))
    sort_in_place(frame)
    with pytest.raises(lw.LeastwiseError, match="has changed"):
        fit.with_vcov(cluster="more")


def test_a_file_behind_a_query_may_not_change(folder):
    far = STORED.assign(old_y=STORED.old_y + 1e12)
    far.to_csv(folder / "1.csv", index=False)
    fit = lw.ols("y ~ x", OPENERS["delayed"](folder))
    far.assign(old_y=far.old_y[::-1].to_numpy()).to_csv(folder / "1.csv", index=False)
    with pytest.raises(lw.LeastwiseError, match="has changed"):
        fit.residuals()


@pytest.mark.parametrize("given", [lambda at: at / "1.csv", lambda at: at / "*.csv", lambda at: sorted(at.iterdir())])
def test_a_report_holds_no_absolute_path(folder, tmp_path, given):
    page = lw.report(lw.ols("exp(old_y) ~ old_x", given(folder)), tmp_path / "report.html").read_text()
    assert ".csv" in page
    assert tmp_path.name not in page


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "name"},
        {"cluster": ["name", "g"]},
        {"cluster": "name", "vcov": "bootstrap"},
        {"panel": "name", "time": "t"},
    ],
)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g", "y ~ x | d ~ z1 + z2"])
def test_a_pickle_holds_no_cluster_label(formula, options):
    data = make_data().assign(name=lambda frame: "Patient " + frame.site.astype(str))
    fit = lw.ols(formula, data, **(options if "d ~" not in formula else {"cluster": "name"}))
    assert b"Patient" not in pickle.dumps(fit)
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_threads_leave_blas_and_matplotlib_as_they_were(tmp_path, block_rows):
    block_rows(30)
    fit, before = lw.ols("y ~ x", DATA), threadpool_info()
    with matplotlib.rc_context({"font.size": 17}), ThreadPoolExecutor(4) as pool:
        settings = dict(matplotlib.rcParams)
        list(pool.map(lambda _: lw.ols("y ~ x", DATA), range(200)))
        reports = [pool.submit(lw.report, fit, tmp_path / f"{k}.html") for k in range(2)]
        plots = [pool.submit(lw.plot, fit, output=tmp_path / f"{k}.svg") for k in range(4)]
        assert all(task.result() for task in reports + plots)
        assert dict(matplotlib.rcParams) == settings
    assert threadpool_info()[: len(before)] == before
    assert len({(tmp_path / f"{k}.svg").read_bytes() for k in range(4)}) == 1


FORKED = """
import multiprocessing, sys, polars as pl

def fit():
    import leastwise as lw
    print(lw.ols("y ~ x", {"y": [1, 3, 2], "x": ["$1.50", "$2", "$4"]}).nobs, flush=True)
    try:
        print(lw.ols("wage ~ education", lw.example("wages")).nobs, flush=True)
    except lw.LeastwiseError as error:
        print(error, flush=True)

exec(sys.argv[1])
child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
child.start()
child.join(40)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("import leastwise", "526"),
        ("pl.read_csv(b'a\\n1')", "spawn"),
        ("import leastwise; pl.LazyFrame({'a': [1, 2]}).group_by('a').len().collect()", "spawn"),
    ],
)
def test_a_fork_after_the_users_own_polars_never_hangs(before, expected):
    done = subprocess.run([sys.executable, "-c", FORKED, before], capture_output=True, text=True, timeout=60)
    assert done.stdout.startswith("3\n")
    assert expected in done.stdout


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "100000 100000", "memory.max": "500000000"}),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "500000000"}),
        (
            "2:cpu,cpuacct:/a\n1:memory:/a",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "500000000",
            },
        ),
    ],
)
def test_the_limits_of_a_container(tmp_path, membership, files):
    for name, text in (files | {"self": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    groups = machine.ControlGroups(tmp_path, tmp_path / "self")
    assert (groups.cores(), groups.memory()) == (1, 5e8)
