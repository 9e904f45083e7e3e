import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from leastwise.blocks import progress

posix = pytest.mark.skipif(os.name != "posix", reason="needs a pty and signals")

SLOWED = """
import sys, time, leastwise as lw
from leastwise.blocks import sources
from leastwise.io import streams
from leastwise.blocks import progress
from leastwise.io.files import dataset

progress.DELAY_SECONDS, streams.WHOLE_BYTES, sources.BLOCK_ROWS, dataset.BATCH_ROWS = 0, 0, 64, 256
fit = lw.ols("y ~ x", sys.argv[1], vcov="iid")
"""
ENDLESS = """
chunk_of = streams._chunk_of

def stalling(batch, names, offset=0):
    if offset:
        print("started", flush=True)
        time.sleep(0.5)
    return chunk_of(batch, names, offset)

streams._chunk_of = stalling
fit.predict(output=sys.argv[2])
"""


@pytest.fixture
def path(tmp_path):
    pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 2)), ["y", "x"]).write_parquet(tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@posix
def test_a_terminal_shows_a_bar_and_a_pipe_does_not(path):
    import pty

    command, environment = [sys.executable, "-c", SLOWED, path], {**os.environ, "TERM": "xterm", "FORCE_COLOR": "1"}
    piped = subprocess.run(command, capture_output=True, check=True, env=environment)
    assert piped.stdout + piped.stderr == b""
    screen, terminal = pty.openpty()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, pytest.raises((OSError, EOFError)):
        while True:
            shown += (data := stream.read(4096))
            if not data:
                raise EOFError
    assert process.communicate()[0] == b""
    assert b"Reading" in shown and b"100%" in shown
    hide, show, erase = b"\x1b[?25l", b"\x1b[?25h", b"\x1b[2K"
    assert shown.count(hide) == shown.count(show) and shown.endswith(erase)


def test_a_notebook_shows_one_bar_at_a_time(monkeypatch):
    import IPython.display

    outputs = []

    def display(content, **_):
        outputs.append(history := [content])
        return SimpleNamespace(update=lambda content, **_: history.append(content))

    monkeypatch.setattr(IPython.display, "display", display)
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    with progress.Progress("Outer") as outer, progress.Progress("Inner") as inner:
        outer.update(0.25)
        inner.update(0.5)
    with progress.Progress("Next") as following:
        following.update(None)
    assert [history[1]["text/html"] for history in outputs] == [
        'Outer <progress value="0.250"></progress>',
        "Next <progress></progress>",
    ]
    assert all(history[-1] == {"text/plain": ""} for history in outputs)


@posix
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_ctrl_c_leaves_the_old_output_and_nothing_else(path, name):
    folder = path.parent
    (folder / name).write_text("old")
    process = subprocess.Popen(
        [sys.executable, "-c", SLOWED + ENDLESS, path, folder / name],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(folder)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == process.stdout.readline() == b"started\n"
    process.send_signal(signal.SIGINT)
    printed, errors = process.communicate()
    assert b"KeyboardInterrupt" in errors
    assert printed.count(b"started") < 20, "78 batches in all"
    assert sorted(file.name for file in folder.iterdir()) == ["a.parquet", name]
    assert (folder / name).read_text() == "old"


@posix
def test_ctrl_c_ends_a_wait_for_standard_input():
    with subprocess.Popen(
        [sys.executable, "-c", "import leastwise as lw; lw.read('-')"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so the reader has started once this returns.
        process.stdin.write(b"1\n" * 100_000)
        process.stdin.flush()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        process.wait(30)
        assert b"KeyboardInterrupt" in process.stderr.read()
