"""A fork does not copy polars' threads, so in the child anything that polars would give them to do waits forever."""

import io
import os
import sys
import threading
from functools import cache

from leastwise.errors import LeastwiseError

PATIENCE_SECONDS = 3.0

_FIRST_PROCESS = os.getpid()
_POLARS_CAME_FIRST = "polars" in sys.modules


def in_forked_child() -> bool:
    """This library may itself have been imported after the fork, which only multiprocessing can then tell."""
    if os.getpid() != _FIRST_PROCESS:
        return True
    processes = sys.modules.get("multiprocessing")
    return bool(_POLARS_CAME_FIRST and processes and processes.parent_process())


def require_polars() -> None:
    if in_forked_child() and not _polars_answers(os.getpid()):
        raise LeastwiseError(
            "Files cannot be read in a process that was forked after its parent used polars, which would hang. "
            'Start processes with `multiprocessing.get_context("spawn")`, or use threads.'
        )


@cache
def _polars_answers(process: int) -> bool:
    """Polars does not say whether its threads were started, so it is given a little work of each kind."""
    import polars as pl

    def work() -> None:
        frame, file = pl.read_csv(b"x,y\n1,2\n").lazy().filter(pl.col("x") > 0).collect(), io.BytesIO()
        frame.write_parquet(file)
        pl.scan_parquet(file.getvalue()).collect(engine="streaming")

    trial = threading.Thread(target=work, daemon=True)
    trial.start()
    trial.join(PATIENCE_SECONDS)
    return not trial.is_alive()
