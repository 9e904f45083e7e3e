import pytest


@pytest.fixture
def block_rows(monkeypatch):
    """Call it with a number of rows, so that small data goes through the merging of blocks."""
    return lambda rows: monkeypatch.setattr("leastwise.data.sources.BLOCK_ROWS", rows)
