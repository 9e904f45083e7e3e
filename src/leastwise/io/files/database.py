"""A table or a query in a SQLite or DuckDB file, which is opened read-only and read whole."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import polars as pl

from leastwise.errors import LeastwiseError, listing, matching, suggestion
from leastwise.hints import Message
from leastwise.io.files.dataset import Reader
from leastwise.io.files.lazy import LazyReader
from leastwise.io.files.location import File, reading
from leastwise.io.options import Options
from leastwise.io.text.evidence import Conventions


@contextmanager
def _sqlite(file: File) -> Iterator[Any]:
    import sqlite3

    allowed = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
    with (
        reading(file.name, sqlite3.Error),
        closing(sqlite3.connect(f"{file.path.as_uri()}?mode=ro", uri=True)) as database,
    ):
        # A read-only file would still let a query attach or write another.
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in allowed else sqlite3.SQLITE_DENY)
        yield database


@contextmanager
def _duckdb(file: File) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError:
        raise LeastwiseError(f"{file.name!r} is a DuckDB file. Install the duckdb package to read it.") from None
    settings: Any = {"enable_external_access": False, "lock_configuration": True}
    with reading(file.name, duckdb.Error), duckdb.connect(str(file.path), read_only=True, config=settings) as database:
        yield database


def _whole_table(database: Any, name: str, table: str | None) -> str:
    listed = "select name from sqlite_master where type in ('table', 'view') and name not like 'sqlite~_%' escape '~'"
    tables = sorted(row[0] for row in database.execute(listed).fetchall())
    if table is None and len(tables) != 1:
        option = Message("`lw.read(path, table=...)`", "`--input-table`")
        raise LeastwiseError(
            f"{name!r} has the tables {listing(tables)}. Name one with " + option + ", or give a query."
        )
    if (own := tables[0] if table is None else matching(table, tables)) is None:
        raise LeastwiseError(f"{name!r} has no table {table!r}. {suggestion(str(table), tables)}")
    return 'select * from "{}"'.format(own.replace('"', '""'))


def database_reader(files: list[File], format: str, options: Options) -> Reader:
    file, *others = files
    if others or file.compression:
        raise LeastwiseError(f"A database is read from one file that is not compressed, and {file.name!r} is not that.")
    with (_sqlite if format == "sqlite" else _duckdb)(file) as database:
        query = options.query or _whole_table(database, file.name, options.table)
        return _DatabaseReader(pl.read_database(query, database, infer_schema_length=None), options)


class _DatabaseReader(LazyReader):
    def __init__(self, frame: pl.DataFrame, options: Options) -> None:
        super().__init__(frame.lazy())
        self._conventions = Conventions(options)

    def conventions(self, name: str) -> Conventions:
        return self._conventions
