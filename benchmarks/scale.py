"""Memory, passes, traffic and speed on files and clusters. Each figure comes from a fresh process.

python benchmarks/scale.py memory passes speed workers --folder /big/disk
"""

import argparse
import json
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import leastwise as lw

REGRESSORS = [f"x{i}" for i in range(1, 10)]
FORMULA = "y ~ " + " + ".join(REGRESSORS)
FILE_ROWS = 5_000_000

METHODS = {
    "iid": lambda data: lw.ols(FORMULA, data, vcov="iid"),
    "default": lambda data: lw.ols(FORMULA, data),
    "weights": lambda data: lw.ols(FORMULA, data, weights="w"),
    "category": lambda data: lw.ols(FORMULA + " + state", data, vcov="HC1"),
    "50 clusters": lambda data: lw.ols(FORMULA, data, cluster="state"),
    "10,000 clusters": lambda data: lw.ols(FORMULA, data, cluster="firm"),
    "instruments": lambda data: lw.ols("y ~ x1 + x2 | x3 ~ z", data),
    "ridge": lambda data: lw.ridge(FORMULA, data),
    "absorbed": lambda data: lw.ols(FORMULA + " | firm + year", data),
    "lad": lambda data: lw.lad(FORMULA, data),
    "logit": lambda data: lw.logit("I(y > 0)" + FORMULA[1:], data),
    "did": lambda data: lw.did("y ~ I(year > firm / 400) + x1 | firm + year", data, time="year"),
    "explain": lambda data: lw.explain(lw.ols(FORMULA, data)),
    "check": lambda data: lw.check(lw.ols(FORMULA, data)),
    "predict": lambda data: lw.ols(FORMULA, data, vcov="iid").predict(output="predicted.parquet"),
}
SOURCES = {
    "20M": lambda: copies("wide.parquet", 4),
    "200M": lambda: copies("wide.parquet", 40),
    "20M, one row group": lambda: "one-group.parquet",
    "20M, lazy and filtered": lambda: pl.scan_parquet(copies("wide.parquet", 4)).filter(pl.col("w") > 0.6),
}


def simulated(rows):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=rows) for name in REGRESSORS}
    return pl.DataFrame({"y": sum(columns.values()) + rng.normal(size=rows), **columns}).with_columns(
        z=pl.col("x3") + rng.normal(size=rows),
        w=rng.uniform(0.5, 2, rows),
        firm=rng.integers(0, 10_000, rows),
        year=rng.integers(0, 20, rows),
        state="s" + pl.Series(rng.integers(0, 50, rows)).cast(pl.String),
    )


WRITERS = {
    "wide.parquet": lambda frame, name: frame.write_parquet(name),
    "one-group.parquet": lambda frame, name: pl.concat([frame] * 4).write_parquet(name, row_group_size=4 * len(frame)),
    "ten.parquet": lambda frame, name: frame.select("y", *REGRESSORS).write_parquet(name),
    "ten.csv": lambda frame, name: frame.select("y", *REGRESSORS).write_csv(name, float_precision=6),
}


def write(*names):
    for name in names:
        if not Path(name).exists():
            WRITERS[name](simulated(FILE_ROWS), name)


def copies(name, count):
    """A glob over hard links, which gives any number of rows at no cost in disk."""
    folder = Path(f"times-{count}")
    folder.mkdir(exist_ok=True)
    for link in (folder / f"{i}.parquet" for i in range(count)):
        if not link.exists():
            os.link(name, link)
    return f"{folder}/*.parquet"


def apart(function, *arguments):
    command = [sys.executable, Path(__file__).resolve(), "--call", json.dumps([function.__name__, arguments])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def peak_megabytes(method, source):
    METHODS[method](SOURCES[source]())
    # Unlike getrusage, this starts afresh with each program.
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return round(int(line.split()[1]) * 1024 / 1e6)


def memory(options):
    apart(write, "wide.parquet", *["one-group.parquet"] * ("20M, one row group" in options.sources))
    heading("Peak MB", *options.sources)
    for method in options.methods:
        row(method, *(apart(peak_megabytes, method, source) for source in options.sources))


def passes(options):
    """What a pass sends to each worker and gets from each partition, here of 250,000 rows."""
    import dask.dataframe as dd

    from leastwise.io import dask as cluster

    tally, fold, fold_chunk, partitions = Counter(), cluster.DaskSource.fold, cluster.fold_chunk, 4
    sizes = []

    def counted_fold(source, function, block_rows=0):
        tally.update(passes=1, sent=len(pickle.dumps(function)))
        return fold(source, function, block_rows)

    def counted_chunk(*arguments):
        sizes.append(len(pickle.dumps(summary := fold_chunk(*arguments))))
        return summary

    cluster.DaskSource.fold, cluster.fold_chunk = counted_fold, counted_chunk
    data = dd.from_pandas(simulated(250_000 * partitions).to_pandas(), npartitions=partitions)
    heading("Method", "Passes", "kB to each worker", "kB from each partition")
    for method in (method for method in options.methods if method != "predict"):
        tally.clear()
        sizes.clear()
        METHODS[method](data)
        row(method, tally["passes"], f"{tally['sent'] / 1e3:,.0f}", f"{sum(sizes) / partitions / 1e3:,.0f}")


def polars_reg_table():
    import polars_reg

    return polars_reg.ols(FORMULA, data=pl.scan_parquet("ten.parquet")).summary()


RACES = {
    "leastwise, Parquet": lambda: str(METHODS["iid"]("ten.parquet")),
    "polars-reg, Parquet scan": polars_reg_table,
    "leastwise, CSV": lambda: str(METHODS["iid"]("ten.csv")),
    "pl.read_csv alone": lambda: pl.read_csv("ten.csv"),
    "leastwise, CSV of 526 rows": lambda: lw.ols("wage ~ education + experience + gender", lw.example("wages")),
}


def timed(function, repeats):
    """Wall seconds of the first call, imports included, and the least wall and CPU seconds of the later ones."""
    walls, cpus = [], []
    for _ in range(repeats + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        function()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return walls[0], min(walls[1:]), min(cpus[1:])


def race(name):
    return timed(RACES[name], 5)


def speed(_):
    apart(write, "ten.parquet", "ten.csv")
    heading("Seconds", "First call", "Later calls", "CPU")
    # The contenders take turns, so that a busy spell of the machine does not fall on one alone.
    rounds = [[apart(race, name) for name in RACES] for _ in range(3)]
    for name, best in zip(RACES, np.min(rounds, axis=0), strict=True):
        row(name, *(f"{seconds:.3g}" for seconds in best))


def on_workers(count, methods):
    from distributed import Client, LocalCluster

    # One core a worker, or a single worker would read with all of them.
    os.environ["POLARS_MAX_THREADS"] = "1"
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    # As docs/large-data.md advises.
    os.environ |= {"MALLOC_TRIM_THRESHOLD_": str(64 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
    workers = LocalCluster(n_workers=count, threads_per_worker=1, silence_logs=logging.ERROR, **settings)
    with workers, Client(workers):
        data = lw.read(copies("wide.parquet", 4)).on_cluster()
        return [timed(lambda method=method: METHODS[method](data), 1)[1] for method in methods]


def workers(options):
    apart(write, "wide.parquet")
    methods = [method for method in options.methods if method in ("iid", "default", "50 clusters", "absorbed")]
    heading("Seconds for 20M rows", "One worker", "Two workers", "Gain")
    for method, one, two in zip(methods, apart(on_workers, 1, methods), apart(on_workers, 2, methods), strict=True):
        row(method, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}×")


def main():
    parts = {part.__name__: part for part in (memory, passes, speed, workers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default all")
    parser.add_argument("--folder", type=Path, help="keeps the 3.5 GB of data for the next run")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        name, arguments = options.call
        print(json.dumps(globals()[name](*arguments)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(options.folder or scratch)
        for name in options.parts or parts:
            parts[name](options)


if __name__ == "__main__":
    main()
