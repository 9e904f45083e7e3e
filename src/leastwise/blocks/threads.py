"""Run a function on several cores, with BLAS held to one thread meanwhile."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

from leastwise.blocks.machine import core_count

T = TypeVar("T")
R = TypeVar("R")


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def has_small_kernels() -> bool:
    """Whether BLAS may have kernels for small operands. OpenBLAS has none for processors that stop at AVX2."""
    return not any(library.get("architecture") in ("Haswell", "Zen") for library in _blas().info())


class _Keeper(threading.Thread):
    """Keeps BLAS at one thread until it is released."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.limited, self.released = threading.Event(), threading.Event()

    def run(self) -> None:
        try:
            with _blas().limit(limits=1):
                self.limited.set()
                self.released.wait()
        finally:
            self.limited.set()


class _SingleThreadedBlas:
    """OpenBLAS's limit is global to the process, and threadpoolctl lets only the thread that set it lift it.

    Callers come and go in any order, so a thread of our own keeps the limit from the first to the last.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._keeper: _Keeper | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with self._lock:
                self._holders += 1
                if self._keeper is None:
                    self._keeper = _Keeper()
                    self._keeper.start()
                    self._keeper.limited.wait()
            # Other builds of BLAS have a limit for each thread.
            with _blas().limit(limits=1):
                yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders and self._keeper is not None:
                    keeper, self._keeper = self._keeper, None
                    keeper.released.set()
                    keeper.join()


_limit = _SingleThreadedBlas()
single_threaded_blas = _limit.held
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.reset)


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


class unlocked_cache(Generic[T]):
    """As `functools.cached_property`, which in Python 3.11 makes threads wait even for different objects."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
