"""An MLflow store: open it, and start or find a run in it."""

from __future__ import annotations

import logging
import os
import re
import shlex
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from seqexp.base.garbage import import_quickly
from seqexp.base.messages import log
from seqexp.base.passwords import redact, with_password
from seqexp.errors import UserError
from seqexp.tracking.charts import charts_link
from seqexp.tracking.outbox import reason_of
from seqexp.tracking.run import Run
from seqexp.tracking.settings import TrackingSettings

TRAINING_TAG = "seqexp.format"
"""Every training run has it. Its value is the version of what the run stores."""

ENVIRONMENT = {
    # MLflow makes no network call of its own.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # It would wait for minutes on a server that is down. `Run` rides out an outage without stopping the training.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_SQLITE = "sqlite:///"
_ARTIFACTS = "mlartifacts"
# Taken in turn. The UI's own choice often gives two neighbouring runs one colour.
_COLOUR_TAG = "mlflow.runColor"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#7f3c8d", "#8c8c00", "#707070")


def resolve_uri(uri: str | None) -> str:
    """The store's URI, with a SQLite file's path made absolute. A plain path names a SQLite file, or its folder."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
    if uri.startswith("file:"):
        raise UserError(f"tracking.uri={uri} is MLflow's old file store, which it refuses. Use sqlite:///mlflow.db.")
    if uri.startswith(_SQLITE):
        return _SQLITE + os.path.abspath(os.path.expanduser(uri.removeprefix(_SQLITE)))
    if "://" in uri or uri == "databricks":
        return uri
    if re.fullmatch(r"(.*@)?[\w.-]{2,}:\d+/?", uri):
        raise UserError(f"tracking.uri names a server, {uri.rpartition('@')[2]}, but no scheme. Put http:// in front.")
    path = Path(os.path.abspath(os.path.expanduser(uri)))
    return _SQLITE + str(path if path.suffix and not path.is_dir() else path / "mlflow.db")


class Store:
    """An open MLflow store: a SQLite file, another database or a server."""

    def __init__(self, settings: TrackingSettings, create: bool = False) -> None:
        """Without `create`, a SQLite file that is not there is an error, and is not made."""
        self.settings = settings
        self.uri = redact(resolve_uri(settings.uri))
        """Safe to show."""
        self.secret_uri = with_password(resolve_uri(settings.uri))
        self.file = Path(self.uri.removeprefix(_SQLITE)) if self.uri.startswith(_SQLITE) else None
        self.is_server = self.uri.startswith(("http://", "https://"))
        if self.file and not create and not self.file.exists():
            raise UserError(f"There are no runs: {self.file} does not exist. Train first, or give tracking.uri.")
        for name, value in ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        with self._refusing("open"):
            if self.is_server:
                _knock(self.secret_uri)
            import_quickly("mlflow")
            import mlflow

            logging.getLogger("alembic").setLevel(logging.ERROR)
            with self._creation_lock():
                self.client: Any = mlflow.MlflowClient(self.secret_uri)
                experiments = self.client.search_experiments()
                if self.file:
                    _follow_move(self.file, {experiment.artifact_location for experiment in experiments})

    def experiment_id(self) -> str:
        """Of `tracking.experiment`, which is made if it is new."""
        name = self.settings.experiment
        with self._refusing("write to"), self._creation_lock():
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                # Without a location of their own, artifacts would follow the working folder.
                home = self.file.parent if self.file else Path.cwd()
                location = None if self.is_server or self.uri.startswith("databricks") else home / _ARTIFACTS
                try:
                    return self.client.create_experiment(name, location and str(location))
                except Exception:  # another machine may have been quicker
                    if (experiment := self.client.get_experiment_by_name(name)) is None:
                        raise
        if experiment.lifecycle_stage != "active":
            raise UserError(f'The experiment "{name}" was deleted. Restore it, or choose another tracking.experiment.')
        return experiment.experiment_id

    def start(self, name: str, tags: Mapping[str, str]) -> Run:
        """Create a run in `tracking.experiment`."""
        experiment = self.experiment_id()
        with self._refusing("write to"):
            before = [run.data.tags.get(_COLOUR_TAG) for run in self.client.search_runs([experiment], max_results=1)]
            turn = _COLOURS.index(before[0]) + 1 if before and before[0] in _COLOURS else 0
            tags = {_COLOUR_TAG: _COLOURS[turn % len(_COLOURS)], **tags}
            found = self.client.create_run(experiment, run_name=name[:250], tags={k: v[:5000] for k, v in tags.items()})
        return Run(self.client, found, self.settings.outage_seconds)

    def search(self, condition: str = "", limit: int | None = None) -> Iterator[Any]:
        """MLflow's records of the training runs in every experiment, the latest first."""
        query = " and ".join(filter(None, [f"tags.`{TRAINING_TAG}` LIKE '%'", condition]))
        with self._refusing("search"):
            experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
            token = None
            while experiments:
                page = self.client.search_runs(
                    experiments, query, max_results=limit or 1000, order_by=["start_time DESC"], page_token=token
                )
                yield from page
                if limit or not (token := page.token):
                    return

    def find(self, reference: str | None, key: str = "run") -> Run:
        """The training run that `reference` names: its id, a unique prefix of that, or `last`."""
        if not reference:
            raise UserError(f"Say which run: {key}=last, or {key}=ID with a run's id or its first characters.")
        found = []
        if reference == "last":
            found = list(self.search(limit=1))
        elif re.fullmatch("[0-9a-f]{1,32}", reference):
            found = list(self.search(f"attributes.run_id LIKE '{reference}%'", limit=4))
        if not found:
            raise UserError(f"{key}={reference}: there is no such run in {self.uri}. Check the id, and tracking.uri.")
        if len(found) > 1:
            ids = ", ".join(run.info.run_id for run in found)
            raise UserError(f"{key}={reference} fits several runs, such as {ids}. Give more of the id.")
        return Run(self.client, found[0], self.settings.outage_seconds)

    @property
    def override(self) -> str:
        """What a command needs in order to reach this store from the working folder: often nothing."""
        return "" if self.uri == redact(resolve_uri(None)) else f" {shlex.quote(f'tracking.uri={self.uri}')}"

    def how_to_see(self, experiment_id: str) -> str:
        """The link or the command that shows this experiment's charts."""
        if self.is_server:
            return charts_link(self.client, self.uri, experiment_id)
        return f"python -m seqexp.ui{self.override}"

    def _creation_lock(self) -> Any:
        """Processes that open a new SQLite store together race on its schema."""
        if self.file is None or (self.file.exists() and not os.access(self.file.parent, os.W_OK)):
            return nullcontext()
        self.file.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(f"{self.file}.lock")

    @contextmanager
    def _refusing(self, action: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # MLflow passes on whatever its database or HTTP client raises
            reason = reason_of(error)
            raise UserError(f"Cannot {action} the tracking store {self.uri}: {reason}. Check tracking.uri.") from None


def _follow_move(database: Path, locations: set[str]) -> None:
    """MLflow keeps absolute paths and cannot change them, so a folder that was moved would lose its runs' files."""
    new = database.parent / _ARTIFACTS
    for old in locations:
        if os.path.isabs(old) and Path(old).name == _ARTIFACTS and not Path(old).exists() and new.is_dir():
            with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
                runs = connection.execute("SELECT run_uuid FROM runs WHERE instr(artifact_uri, ?) = 1", (f"{old}/",))
                if not any((new / run).is_dir() for (run,) in runs.fetchall()):
                    continue  # perhaps a disk that is not mounted
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1",
                        {"old": old, "new": str(new)},
                    )
            log.info(f"The store has moved: its artifacts were in {old}, and are now in {new}.")


def _knock(uri: str) -> None:
    """Fail within seconds if the server is down or hangs. Any answer will do, even a refusal."""
    import requests

    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=5)
    except requests.exceptions.SSLError:
        pass  # it is up, and MLflow has certificate settings of its own
    except requests.RequestException:
        raise ConnectionError("the server does not answer") from None
