"""An MLflow store: open it, and start or find a run in it."""

from __future__ import annotations

import heapq
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from seqexp.base.messages import log
from seqexp.base.passwords import redact, with_password
from seqexp.errors import UserError
from seqexp.tracking.address import (
    ARTIFACTS,
    health_check,
    is_database,
    location_of,
    relocate_artifacts,
    resolve_uri,
    sqlite_file,
)
from seqexp.tracking.artifacts import ServerDisk
from seqexp.tracking.charts import charts_link
from seqexp.tracking.client import ANSWER_SECONDS, Client, using_mlflow
from seqexp.tracking.faults import DiskFull, Refused, StoreFailed, reason_of, refusal_in
from seqexp.tracking.provenance import own_user
from seqexp.tracking.registry import RegisteredRun, registered_run
from seqexp.tracking.run import Run
from seqexp.tracking.settings import TrackingSettings

_PROBE = ".probe"
TRAINING_TAG = "seqexp.format"
"""Every training run has it. Its value is the version of what the run stores."""

_LOGIN_TAG = "seqexp.login"
_OF_TRAINING = f"tags.`{TRAINING_TAG}` LIKE '%'"
_EXPERIMENTS_A_SEARCH = 100
"""Databricks refuses a search that names more."""
# Taken in turn. The UI's own choice often gives two neighbouring runs one colour.
_COLOUR_TAG = "mlflow.runColor"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#7f3c8d", "#8c8c00", "#707070")


class Store:
    """An open MLflow store: a SQLite file, another database or a server."""

    def __init__(self, settings: TrackingSettings, create: bool = False) -> None:
        """Without `create`, a store that is not there is an error, and is not made."""
        self.settings = settings
        self.uri = redact(resolve_uri(settings.uri))
        """Safe to show."""
        self.secret_uri = with_password(resolve_uri(settings.uri))
        self.file = sqlite_file(self.uri)
        self.is_server = self.uri.startswith(("http://", "https://"))
        login = unquote(urlsplit(self.uri).username or "") or os.environ.get("MLFLOW_TRACKING_USERNAME")
        self._login = login if self.is_server else None
        if self.file and not create and not self.file.exists():
            raise UserError(f"There are no runs: {self.file} does not exist. Train first, or give tracking.uri.")
        with self._as_user_error("open", Exception), self._creation_lock():
            health_check(self.secret_uri)
            if not create and is_database(self.uri) and not _has_tables(self.secret_uri):
                raise UserError(f"There are no runs: {self.uri} is no MLflow store. Train first, or give tracking.uri.")
            with using_mlflow() as mlflow:
                self.client = Client(mlflow.MlflowClient(self.secret_uri), settings.outage_seconds, self.file)
            with self.client.retry_for(2 * ANSWER_SECONDS):
                experiments = self._experiments() if self.file else self.client.search_experiments(max_results=1)
            if self.file:
                relocate_artifacts(self.file, {experiment.artifact_location for experiment in experiments})

    def experiment_id(self) -> str:
        """Of `tracking.experiment`, which is made if it is new."""
        return self._experiment().experiment_id

    def experiment_of(self, run_id: str) -> str | None:
        """The name of a run's experiment, if the run is in this store. It need not be one of ours."""
        with suppress(Refused):
            return self.client.get_experiment(self.client.get_run(run_id).info.experiment_id).name
        return None

    def start(self, name: str, tags: Mapping[str, str]) -> Run:
        """Create a run in `tracking.experiment`, unless its files would be out of others' reach."""
        experiment = self._experiment()
        if experiment.artifact_location.startswith("mlflow-artifacts:") and not self.is_server:
            raise UserError(
                f'The experiment "{experiment.name}" keeps its files through an MLflow server. Give that server\'s '
                "address as tracking.uri, or choose another tracking.experiment."
            )
        with self._as_user_error("write to"):
            if is_database(self.uri) and not self.file:
                earlier = self.client.search_runs([experiment.experiment_id], _OF_TRAINING, max_results=20)
                _check_earlier_runs_reachable(Run(self.client, found) for found in earlier)
            latest = self.client.search_runs([experiment.experiment_id], max_results=1)
            before = [run.data.tags.get(_COLOUR_TAG) for run in latest]
            turn = _COLOURS.index(before[0]) + 1 if before and before[0] in _COLOURS else 0
            tags = {_COLOUR_TAG: _COLOURS[turn % len(_COLOURS)]} | {key: text[:5000] for key, text in tags.items()}
            if self._login:
                tags[_LOGIN_TAG] = self._login
            run = Run(self.client, self.client.create_run(experiment.experiment_id, run_name=name[:250], tags=tags))
            if self.is_server:
                _check_shared_with_server(run)
        return run

    def search(self, condition: str = "", limit: int | None = None) -> Iterator[Any]:
        """MLflow's records of the training runs in every experiment, the latest first."""
        query = " and ".join(filter(None, [_OF_TRAINING, condition]))
        with self._as_user_error("search"):
            ids = [experiment.experiment_id for experiment in self._experiments()]
            order = {"max_results": limit or 1000, "order_by": ["start_time DESC"]}
            searches = [
                _pages(self.client.search_runs, ids[start : start + _EXPERIMENTS_A_SEARCH], query, **order)
                for start in range(0, len(ids), _EXPERIMENTS_A_SEARCH)
            ]
            yield from islice(heapq.merge(*searches, key=lambda run: run.info.start_time, reverse=True), limit)

    def find(self, reference: str | None, key: str = "run") -> Run:
        """The training run that `reference` names: its id, a unique prefix of that, `last` or a `models:/` address."""
        if not reference:
            raise UserError(f"Say which run: {key}=last, or {key}=ID with a run's id or its first characters.")
        prefix = registered_run(self.client, reference, key) or reference
        found = []
        if reference == "last":
            found = self._last(key)
        elif re.fullmatch("[0-9a-f]{1,32}", prefix):
            found = list(self.search(f"attributes.run_id LIKE '{prefix}%'", limit=4))
        if not found:
            raise UserError(f"{key}={reference}: there is no such run in {self.uri}. Check the id, and tracking.uri.")
        if len(found) > 1:
            ids = ", ".join(run.info.run_id for run in found)
            raise UserError(f"{key}={reference} fits several runs, such as {ids}. Give more of the id.")
        return (RegisteredRun if reference.startswith("models:") else Run)(self.client, found[0])

    def other_owner(self, tags: Mapping[str, str]) -> str | None:
        """Who trained the run with these tags, unless the caller did. A server's login counts before an account."""
        if self._login and _LOGIN_TAG in tags:
            owner, caller = tags[_LOGIN_TAG], self._login
        else:
            owner, caller = tags.get("mlflow.user", ""), own_user().get("mlflow.user", "")
        return owner if owner and owner != caller else None

    @property
    def override(self) -> str:
        """What a command needs in order to reach this store from the working folder: often nothing."""
        return "" if self.uri == redact(resolve_uri(None)) else f" {shlex.quote(f'tracking.uri={self.uri}')}"

    def how_to_see(self, experiment_id: str) -> str:
        """The link or the command that shows this experiment's charts."""
        if self.is_server:
            return charts_link(self.client, self.uri, experiment_id)
        return f"python -m seqexp.ui{self.override}"

    def _last(self, key: str) -> list[Any]:
        """The caller's latest run. One who has none may read the store's latest."""
        for found in chain(self.search(limit=1), self.search()):  # the first search is quick, and mostly enough
            if not self.other_owner(found.data.tags):
                return [found]
        for found in self.search(limit=1):
            theirs = f"run {found.info.run_id}, which {self.other_owner(found.data.tags)} trained"
            if key == "resume":
                raise UserError(f"resume=last: you have no run in {self.uri}. To go on from {theirs}, give its id.")
            log.warning(f"You have no run in this store, so {key}=last is {theirs}.")
            return [found]
        return []

    def _experiments(self) -> list[Any]:
        return list(_pages(self.client.search_experiments))

    def _experiment(self) -> Any:
        name = self.settings.experiment
        with self._as_user_error("write to", Exception), self._creation_lock():
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                try:
                    experiment = self.client.get_experiment(self.client.create_experiment(name, self._new_location()))
                except Refused:  # another machine may have been quicker
                    experiment = self.client.get_experiment_by_name(name)
                    if experiment is None:
                        raise
        if experiment.lifecycle_stage != "active":
            raise UserError(f'The experiment "{name}" was deleted. Restore it, or choose another tracking.experiment.')
        return experiment

    def _new_location(self) -> str | None:
        """Where a new experiment keeps its files. A server chooses for itself. MLflow would take the working folder."""
        if self.settings.artifacts:
            return location_of(self.settings.artifacts)
        if self.file:
            return location_of(self.file.parent / ARTIFACTS)
        if is_database(self.uri):
            raise UserError(
                f'A database holds no files, and "{self.settings.experiment}" is a new experiment. Say where they go, '
                "once: tracking.artifacts=FOLDER, one that all of the store's users have, or a URI such as s3://BUCKET."
            )
        return None

    def _creation_lock(self) -> Any:
        """Processes that open a new SQLite store together race on its schema."""
        if self.file is None or (self.file.exists() and not os.access(self.file.parent, os.W_OK)):
            return nullcontext()
        self.file.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(f"{self.file}.lock")

    @contextmanager
    def _as_user_error(self, action: str, kind: type[Exception] = Refused) -> Iterator[None]:
        """With `Exception`, also a lock's error, a driver's, or MLflow's as it makes its tables."""
        try:
            yield
        except UserError:
            raise
        except kind as error:
            failed = error if isinstance(error, StoreFailed) else refusal_in(error, self.file)
            if isinstance(failed, DiskFull):
                raise failed from None
            reason = failed.reason if failed else reason_of(error)
            cure = "" if ". " in reason else " Check tracking.uri."
            raise UserError(f"Cannot {action} the tracking store {self.uri}: {reason}.{cure}") from None


def _check_shared_with_server(run: Run) -> None:
    """Refuse, and take back, a new run in a plain folder that the server does not see as this machine does."""
    if run.is_remote:
        return
    made = [folder for folder in (run.folder, *run.folder.parents) if not os.path.exists(folder)]
    shared = False
    with suppress(OSError):
        run.folder.mkdir(parents=True, exist_ok=True)
        Path(run.folder, _PROBE).touch()
        shared = _PROBE in ServerDisk(run.client, run.record).sizes("")
        Path(run.folder, _PROBE).unlink()
    if not shared:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        run.discard_if_empty()
        raise UserError(
            f"This experiment keeps its files in {run.folder.parents[1]} on the server's disk, which this machine "
            "cannot write to, so nobody else could open the run. Choose a new tracking.experiment: the server takes "
            "the files of those that it makes."
        )


def _check_earlier_runs_reachable(earlier: Iterable[Run]) -> None:
    """Refuse an experiment of a database if this machine finds the files of none of its latest runs."""
    runs = [run for run in earlier if run.record.data.metrics]
    if runs and all(run.out_of_reach for run in runs):
        raise UserError(
            f"This experiment's runs have their files in {runs[0].place} and beside it, where this machine finds "
            "none. Mount that folder, or choose a new tracking.experiment, with tracking.artifacts."
        )


def _has_tables(uri: str) -> bool:
    """Whether the database has MLflow's tables. MLflow would add them to any database that it opens."""
    import sqlalchemy

    return sqlalchemy.inspect(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)).has_table("experiments")


def _pages(search: Callable[..., Any], *given: Any, **named: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*given, **named, page_token=token)
        yield from page
        token = page.token
        if not token:
            return
