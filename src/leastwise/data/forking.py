"""A fork does not copy polars' threads, so in the child anything that polars would give them to do waits forever."""

import os

_FIRST_PROCESS = os.getpid()


def in_forked_child() -> bool:
    return os.getpid() != _FIRST_PROCESS
