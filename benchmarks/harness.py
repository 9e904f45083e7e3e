"""Time leastwise beside its peers on the same data, in one run, and check that the answers agree."""

import gc
import math
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")

R_SCRIPT = """
read_column <- function(file, text) {{
  values <- readBin(file, "double", {rows})
  values[is.nan(values)] <- NA
  if (text) sprintf("g%07d", as.integer(values))
  else if (all(values == round(values), na.rm = TRUE)) as.integer(values) else values
}}
d <- list2DF(list({columns}))
suppressMessages({{ {setup} }})
run <- function() suppressMessages(suppressWarnings({{ {code} }}))
best <- Inf; spent <- 0; count <- 0
while (count < 2 && spent < 8 || spent < 1.5) {{
  start <- Sys.time(); answer <- run(); took <- as.numeric(Sys.time() - start, units = "secs")
  best <- min(best, took); spent <- spent + took; count <- count + 1
}}
cat(sprintf("%.17g", c(best, answer)), "\\n")
"""


@dataclass
class R:
    """R code that sees the data as `d` and ends in the answer."""

    package: str
    code: str


@dataclass
class Case:
    """Each contender returns the estimate of x1 and, where all compute the same one, its standard error.

    A peer is R code, or a function of the data as (pandas, polars).
    """

    title: str
    target: float
    make: Callable[[], dict]
    ours: Callable
    peers: dict[str, R | Callable]
    text: tuple[str, ...] = ()
    tolerance: float = 1e-6


@dataclass
class Outcome:
    ours: dict[str, float]
    peers: dict[str, float] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def best_time(function, budget=1.5):
    """The shortest of at least two runs (one, if it takes over 8 s), and the answer."""
    best, spent, count = math.inf, 0.0, 0
    gc.collect()
    while (count < 2 and spent < 8) or spent < budget:
        start = time.perf_counter()
        answer = function()
        took = time.perf_counter() - start
        best, spent, count = min(best, took), spent + took, count + 1
    return best, answer


def time_in_r(peer, columns, text):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in columns.items():
            np.asarray(values, np.float64).tofile(Path(folder, name))
        script = R_SCRIPT.format(
            rows=len(columns["y"]),
            columns=", ".join(f'{name} = read_column("{name}", {str(name in text).upper()})' for name in columns),
            setup=f"library({peer.package})" + "; setFixest_nthreads(0)" * (peer.package == "fixest"),
            code=peer.code,
        )
        Path(folder, "run.R").write_text(script)
        done = subprocess.run([RSCRIPT, "run.R"], cwd=folder, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[0])
    seconds, *answer = map(float, done.stdout.strip().splitlines()[-1].split())
    return seconds, answer


def frames(columns, text):
    labelled = (pl.concat_str(pl.lit("g"), pl.col(name).cast(pl.String).str.zfill(7)).alias(name) for name in text)
    polars = pl.DataFrame(columns, nan_to_null=True).with_columns(labelled)
    return pd.DataFrame(columns).assign(**{name: polars[name].to_pandas() for name in text}), polars


def measure(case, with_peers=True):
    columns = case.make()
    pandas, polars = frames(columns, case.text)
    outcome = Outcome({})
    for name, frame in (("pandas", pandas), ("polars", polars)):
        outcome.ours[name], expected = best_time(lambda frame=frame: case.ours(frame))
    for name, peer in case.peers.items() if with_peers else ():
        if isinstance(peer, R) and not RSCRIPT:
            outcome.remarks.append(f"{name}: R is not installed")
            continue
        try:
            if isinstance(peer, R):
                seconds, answer = time_in_r(peer, columns, case.text)
            else:
                seconds, answer = best_time(lambda peer=peer: peer(pandas, polars))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in a compiled peer is not an Exception.
            outcome.remarks.append(f"{name} failed: {str(error)[:80]}")
            continue
        outcome.peers[name] = seconds
        if not np.allclose(answer, expected[: len(answer)], rtol=case.tolerance, atol=0):
            outcome.remarks.append(f"{name} DISAGREES: {list(map(float, answer))} against {list(expected)}")
    return outcome


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def row(case, outcome):
    """A Markdown row. The ratio uses the slower of our two inputs."""
    cells = [case.title, *map(duration, outcome.ours.values())]
    if outcome.peers:
        name = min(outcome.peers, key=outcome.peers.get)
        ratio = outcome.peers[name] / max(outcome.ours.values())
        cells += [f"{name}, {duration(outcome.peers[name])}", f"{ratio:.1f}×", f"{case.target:g}×"]
        cells[-1] += " (missed)" * (ratio < case.target)
    return f"| {' | '.join(cells)} |"
