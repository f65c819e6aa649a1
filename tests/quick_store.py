"""Spare MLflow the work that it repeats for every new store: a third of a small run's time.

Each store is still a database of its own, which MLflow reads and writes. A command in a process of its own has none of
this.
"""

from functools import cache


def install():
    from mlflow.store.db import utils
    from sqlalchemy import Engine, event
    from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

    utils._get_latest_schema_revision = cache(utils._get_latest_schema_revision)
    # SQLAlchemy compiles each statement once for each engine and dialect, and every file has its own of both.
    SQLiteDialect_pysqlite.__eq__ = lambda one, other: type(one) is type(other)
    SQLiteDialect_pysqlite.__hash__ = lambda _: 0
    compiled = {}
    event.listen(Engine, "engine_connect", lambda connection: connection.execution_options(compiled_cache=compiled))
