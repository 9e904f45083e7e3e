from contextlib import contextmanager

import pytest


@pytest.fixture
def block_rows(monkeypatch):
    """Call it with a number of rows, so that small data goes through the merging of blocks."""
    return lambda rows: monkeypatch.setattr("leastwise.blocks.sources.BLOCK_ROWS", rows)


@pytest.fixture
def full_disk():
    """A context in which a write fails after its first bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    @contextmanager
    def filled():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return filled
