"""What only a whole process shows: imports, streams, signals, completion and a cluster."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import leastwise as lw

COMMAND = [sys.executable, "-m", "leastwise"]
FIT = ["fit", "example:wages", "wage ~ education + gender"]
posix = pytest.mark.skipif(os.name != "posix", reason="uses signals and devices of POSIX")


def process(*words, flags=(), env=None, **settings):
    command = [COMMAND[0], *flags, *COMMAND[1:], *words]
    return subprocess.run(command, capture_output=True, env=os.environ | (env or {}), timeout=120, **settings)


def heed_ctrl_c():
    """A test run in the background inherits ignored signals."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def imported(done):
    return {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}


def test_help_and_version_load_no_heavy_library():
    for words in (["--help"], ["plot", "--help"], ["--version"]):
        done = process(*words, flags=["-X", "importtime"])
        assert done.returncode == 0
        assert not imported(done) & {"scipy", "polars", "matplotlib"}
    assert done.stdout.decode().split() == ["leastwise", lw.__version__]


def test_a_fit_loads_only_what_it_needs_and_survives_an_ascii_terminal():
    done = process(
        *FIT, flags=["-X", "importtime"], env={"PYTHONIOENCODING": "ascii", "COLUMNS": "50", "NO_COLOR": "1"}
    )
    heavy = {"pandas", "pyarrow", "matplotlib", "networkx", "rich", "jinja2", "scipy.stats"}
    assert "scipy.special._ufuncs" in imported(done)
    assert not imported(done) & heavy
    assert done.returncode == 0
    assert b"R^2 = " in done.stdout
    assert b"\x1b" not in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 52


def test_standard_input_and_utf8_for_programs(tmp_path):
    data = "größe,y\n1,1\n2,5\n3,3\n4,6\n5,2\n6,7\n".encode()
    env = {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": "", "TMPDIR": str(tmp_path)}
    done = process("fit", "-", "y ~ .", "--format", "csv", input=data, env=env)
    assert not list(tmp_path.iterdir())
    table = pl.read_csv(done.stdout)
    assert dict(table.select("term", "estimate").rows()) == pytest.approx({"Intercept": 1.6, "größe": 24 / 35})


@posix
def test_output_never_replaces_redirected_input(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x,y\n1,1\n2,5\n3,3\n")
    with path.open() as data:
        done = process("fit", "-", "y ~ x", "-o", str(path), stdin=data)
    assert (done.returncode, path.read_text()) == (2, "x,y\n1,1\n2,5\n3,3\n")
    assert b"Traceback" not in done.stderr


@posix
def test_a_closed_pipe_is_quiet():
    with subprocess.Popen([*COMMAND, *FIT], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def is_writing(child, folder):
    with suppress(OSError):
        files = (path for path in Path(f"/proc/{child.pid}/fd").iterdir() if path.readlink().parent == folder)
        return any(path.readlink().name != "new.parquet" and path.stat().st_size for path in files)


@pytest.mark.skipif(sys.platform != "linux", reason="looks at the open files of a process")
@pytest.mark.parametrize(
    ("stop", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129), ("SIGQUIT", 131), ("SIGKILL", -9)]
)
def test_stopping_in_mid_write_keeps_the_old_file(tmp_path, stop, status):
    x = np.linspace(0, 1, 2_000_000)
    pl.DataFrame({"education": x, "tenure": x}).write_parquet(tmp_path / "new.parquet")
    (tmp_path / "out.csv").write_text("old")
    words = ["predict", "example:wages", "wage ~ education", "--new", "new.parquet", "--interval", "confidence"]
    with subprocess.Popen(
        [*COMMAND, *words, "-o", "out.csv"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=heed_ctrl_c,
    ) as child:
        while child.poll() is None and not is_writing(child, tmp_path):
            time.sleep(0.005)
        child.send_signal(getattr(signal, stop))
        assert (child.stderr.read().strip(), child.wait()) == (b"", status)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.parquet", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "old"


@posix
def test_ctrl_c_ends_a_wait_for_standard_input(tmp_path):
    settings = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen([*COMMAND, "fit", "-", "y ~ x"], stdin=subprocess.PIPE, **settings) as child:
        # More than a pipe holds, so the child is reading by the time this returns.
        child.stdin.write(b"x,y\n" + b"1,2\n" * 100_000)
        child.stdin.flush()
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("leastwise ex", ["explain"]),
        ("leastwise fit a b --vcov cr", ["CR1", "CR2", "CR2-bound", "CR3"]),
        ("leastwise fit example:wages y~x --cluster re", ["region"]),
        ("leastwise fit absent.csv y~x --cluster re", []),
        ("leastwise plot a b --kind ri", ["ridge_path"]),
    ],
)
def test_completion(run, monkeypatch, capsys, line, offers):
    monkeypatch.setenv("_LEASTWISE_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", line)
    monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
    with pytest.raises(SystemExit):
        run("")
    assert capsys.readouterr().out.split() == [f"plain,{offer}" for offer in offers]


def test_completion_keeps_warnings_off_the_prompt(run, monkeypatch, capsys):
    Path("old.csv").write_bytes(b"y,r\xe9gion\n1,a\n")
    monkeypatch.setenv("_LEASTWISE_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "leastwise fit old.csv y~1 --cluster r")
    monkeypatch.setenv("COMP_CWORD", "5")
    with pytest.raises(SystemExit):
        run("")
    assert capsys.readouterr() == ("plain,région\n", "")


def test_the_exit_loses_neither_output_nor_warnings(tmp_path):
    (tmp_path / "old.csv").write_bytes(b"y,g\n" + b"1,\xe9\n2,a\n4,a\n3,\xe9\n" * 10_000)
    done = process("predict", "old.csv", "y ~ g", cwd=tmp_path, env={"PYTHONUNBUFFERED": ""})
    assert (done.returncode, pl.read_csv(done.stdout)["fit"].to_list()) == (0, pytest.approx([2, 3, 3, 2] * 10_000))
    assert done.stderr.count(b"\n") == 1
    assert done.stderr.strip().endswith(b"as in `--encoding cp1252`.")


def test_a_cluster_gives_the_local_answer(run):
    distributed = pytest.importorskip("distributed")
    Path("parts").mkdir()
    for number, part in enumerate(pl.read_csv(lw.example("wages")).iter_slices(200)):
        part.write_parquet(f"parts/{number}.parquet")
    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster:
        words = ["fit", "parts", "wage ~ education + gender", "--cluster", "region", "--format", "json"]
        done = process(*words, "--scheduler", cluster.scheduler_address)
        assert done.returncode == 0, done.stderr
        assert cluster.scheduler.n_tasks > 0
    local = lw.ols("wage ~ education + gender", lw.example("wages"), cluster="region")
    errors = [row["std_error"] for row in json.loads(done.stdout)["coefficients"]]
    assert errors == pytest.approx(list(local.se.values()), rel=1e-10)
