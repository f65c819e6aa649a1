"""Where a store and its files are: URIs and paths, and whether anything answers there."""

from __future__ import annotations

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from seqexp.base.messages import log
from seqexp.errors import UserError
from seqexp.tracking.client import ANSWER_SECONDS, in_background

ARTIFACTS = "mlartifacts"
_SQLITE = "sqlite:///"


def resolve_uri(uri: str | None) -> str:
    """The store's URI, with a SQLite file's path made absolute. A plain path names a SQLite file, or its folder."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
    if uri.startswith("file:"):
        raise UserError(f"tracking.uri={uri} is MLflow's old file store, which it refuses. Use sqlite:///mlflow.db.")
    if file := sqlite_file(uri):
        return _sqlite_uri(file) + "".join(uri.partition("?")[1:])
    if "://" in uri or uri == "databricks":
        return uri
    if re.fullmatch(r"(.*@)?[\w.-]{2,}:\d+/?", uri):
        raise UserError(f"tracking.uri names a server, {uri.rpartition('@')[2]}, but no scheme. Put http:// in front.")
    path = _absolute(uri)
    return _sqlite_uri(path if path.suffix and not path.is_dir() else path / "mlflow.db")


def sqlite_file(uri: str) -> Path | None:
    """The file that `uri` names, if it is SQLite's."""
    return _absolute(unquote(uri.removeprefix(_SQLITE).partition("?")[0])) if uri.startswith(_SQLITE) else None


def is_database(uri: str) -> bool:
    """Whether MLflow would open `uri` through SQLAlchemy."""
    return bool(re.match(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?:", uri))


def folder_of(location: str) -> Path | None:
    """The folder that an artifact location names, unless that is a service."""
    address = urlsplit(location)
    if address.scheme == "file":
        return Path(url2pathname(address.path))
    return None if len(address.scheme) > 1 else Path(location)


def location_of(place: str | Path) -> str:
    """An artifact location for a folder or a URI. MLflow reads even a plain path as a URI."""
    folder = folder_of(str(place))
    if folder is None:
        return str(place)
    folder = _absolute(folder)
    return folder.as_uri() if re.search("[%?#;]", str(folder)) else str(folder)


def health_check(uri: str) -> None:
    """Fail within seconds if the server or database is down or hangs. MLflow would wait for minutes, in silence."""
    try:
        if is_database(uri):
            import sqlalchemy

            engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
            in_background(lambda: engine.connect().close()).result(ANSWER_SECONDS)
        elif uri.startswith(("http://", "https://")):
            _check_server(uri)
    except TimeoutError:
        raise ConnectionError("it does not answer") from None
    except ModuleNotFoundError as error:
        raise ConnectionError(f"its driver {error.name} is missing, which pip install 'mlflow[db]' brings") from None


def relocate_artifacts(database: Path, locations: set[str]) -> None:
    """MLflow keeps absolute paths and cannot change them, so a folder that was moved would lose its runs' files."""
    new = database.parent / ARTIFACTS
    if not new.is_dir():
        return
    for old in locations:
        folder = folder_of(old)
        if not folder or not folder.is_absolute() or folder.name != ARTIFACTS or os.path.exists(folder):
            continue
        with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            runs = connection.execute("SELECT run_uuid FROM runs WHERE instr(artifact_uri, ?) = 1", (f"{old}/",))
            if not any((new / run).is_dir() for (run,) in runs.fetchall()):
                continue  # perhaps a disk that is not mounted
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": location_of(new)},
                )
        log.info(f"The store has moved: its artifacts were in {folder}, and are now in {new}.")


def _check_server(uri: str) -> None:
    """Any answer will do, even a refusal."""
    import requests

    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=ANSWER_SECONDS)
    except requests.exceptions.SSLError:
        pass  # it is up, and MLflow has certificate settings of its own
    except requests.RequestException:
        raise ConnectionError("the server does not answer") from None


def _sqlite_uri(file: Path) -> str:
    return _SQLITE + re.sub("[%?]", lambda found: quote(found[0]), str(file))


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
