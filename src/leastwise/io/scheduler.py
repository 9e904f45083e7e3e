"""Finding Dask and its scheduler."""

from contextlib import suppress
from typing import Any

from leastwise.errors import LeastwiseError

WAIT_SECONDS = 10


def require_dask() -> Any:
    try:
        import dask
    except ImportError:
        raise LeastwiseError("Running on a cluster needs Dask. Install leastwise with its 'dask' extra.") from None
    return dask


def connect(address: str) -> Any:
    """A client of the scheduler at `address`, to be used as a context manager."""
    require_dask()
    try:
        from distributed import Client

        client = Client(address, timeout=WAIT_SECONDS)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise LeastwiseError(f"No Dask scheduler answers at {address!r}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError:
        client.close()
        raise LeastwiseError(f"The scheduler has no workers. Start one with `dask worker {address}`.") from None
    return client


def current_client() -> Any:
    require_dask()
    # Dask can be installed without its scheduler.
    with suppress(ImportError, ValueError):
        from distributed import default_client

        return default_client()
    return None
