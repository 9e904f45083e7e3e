"""Run a function on several cores, with BLAS held to one thread meanwhile."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 8

# Freeing one large, untouched array makes glibc reuse block-sized ones instead of mapping each anew.
np.empty(30 << 20, np.uint8)


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_THREADS)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """The limit is global to the process, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limit: Any = None

    def after_fork(self) -> None:
        if self._holders:
            self._limit.restore_original_limits()
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit = _blas().limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


_limit = _SingleThreadedBlas()
single_threaded_blas = _limit.held
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.after_fork)


def in_parallel(function: Callable[[T], R], items: Sequence[T], stop: threading.Event | None = None) -> list[R]:
    """`function` on each item, in order. The first failure, or Ctrl-C, sets `stop` and is raised."""
    count = min(core_count(), len(items))
    if count <= 1:
        return [function(item) for item in items]
    stop = stop or threading.Event()
    results: dict[int, R] = {}
    failures: list[BaseException] = []
    queue = iter(range(len(items)))

    def work() -> None:
        try:
            while not stop.is_set() and (index := next(queue, None)) is not None:
                results[index] = function(items[index])
        except BaseException as error:
            failures.append(error)
            stop.set()

    # Fresh threads cost microseconds and, unlike a pool, survive a fork.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count - 1)]
    with single_threaded_blas():
        try:
            for thread in threads:
                thread.start()
            work()
            for thread in threads:
                thread.join()
        finally:
            stop.set()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
