"""One MLflow run: its curves, its files and its status. What cannot be sent now waits, and nothing is sent twice."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

from seqexp.base.messages import log
from seqexp.errors import RunError
from seqexp.tracking.settings import redact

Point = tuple[str, float, int, int]
"""A metric's key and value, the time in milliseconds, and the step."""

SEND_SECONDS = 2.0
_LONGEST_PARAMETER = 6000


class StoreLost(RunError):
    """The store has taken nothing for longer than `tracking.outage_seconds`."""


class Run:
    def __init__(self, client: Any, record: Any, outage_seconds: float) -> None:
        self.client, self.record, self.outage_seconds = client, record, outage_seconds
        self.id: str = record.info.run_id
        self.tags: dict[str, str] = dict(record.data.tags)
        address = urlsplit(record.info.artifact_uri)
        self.is_remote = len(address.scheme) > 1 and address.scheme != "file"
        if self.is_remote:
            if not re.fullmatch(r"[\w-]+", self.id):
                raise RunError(f"The store gave a run the id {self.id!r}, which cannot name a folder.")
            home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
            self.folder = home / "seqexp" / self.id
            """The run's artifacts or, if those are on a server, their copy on this machine."""
        else:
            self.folder = Path(url2pathname(address.path) if address.scheme == "file" else record.info.artifact_uri)
        self.unsent: list[Point] = []
        self._errands: list[Callable[[], object]] = []
        self._logged: set[tuple[str, int]] = set()
        self._tried = 0.0
        self._down_since: float | None = None

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Keys and values are made fit for MLflow. The whole config is an artifact as well."""
        from mlflow.entities import Param

        fit = {_parameter_key(key): str(value)[:_LONGEST_PARAMETER] for key, value in parameters.items()}
        self._errands.append(lambda: self.client.log_batch(self.id, params=[Param(*item) for item in fit.items()]))

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        self.unsent += [
            (key, float(value), now, step) for key, value in metrics.items() if (key, step) not in self._logged
        ]

    def continue_from(self, step: int, unsent: list[Point]) -> None:
        """Prepare to go on from a checkpoint, which held the points `unsent`."""
        self.skip_logged(self.client.get_run(self.id).data.metrics, min([step, *(point[3] for point in unsent)]))
        self.unsent = [point for point in unsent if (point[0], point[3]) not in self._logged]
        self._logged |= {(point[0], point[3]) for point in self.unsent}

    def skip_logged(self, keys: Iterable[str], first_step: int) -> None:
        """MLflow keeps a step that is logged twice, so from now on skip the points that it has."""
        for key in keys:
            history = self.client.get_metric_history(self.id, key)
            self._logged |= {(key, point.step) for point in history if point.step >= first_step}

    def set_tag(self, key: str, value: object) -> None:
        self.tags[key] = text = str(value)[:5000]
        self._errands.append(lambda: self.client.set_tag(self.id, key, text))

    def log_image(self, key: str, image: Any, step: int) -> None:
        """An image (a PIL image or an array) in a series, which the UI shows with a slider."""
        self._errands.append(lambda: self.client.log_image(self.id, image, key=key, step=step, synchronous=True))

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Write the artifact `name`. It appears whole or not at all."""
        path = self.folder / name
        partial = path.with_name(f".{path.name}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            reason = error.strerror or error
            raise RunError(f"Cannot write {path}: {reason}. Make room, or make the folder writable.") from None
        finally:
            if partial.exists():
                partial.unlink()
        self._upload(name)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as file:
            file.write(text.encode())

    def add_file(self, name: str, source: Path) -> None:
        with self.writing(name) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        if self.is_remote:
            from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

            artifacts = get_artifact_repository(self.record.info.artifact_uri, tracking_uri=self.client.tracking_uri)
            self._errands.append(lambda: name in self._remote(name) and artifacts.delete_artifacts(name))

    def names(self, folder: str) -> list[str]:
        """The artifacts in `folder`, in order: those of the store, and those that never reached it."""
        local = {f"{folder}/{path.name}" for path in (self.folder / folder).glob("[!.]*")}
        return sorted(local | (self._remote(f"{folder}/any") if self.is_remote else set()))

    def fetch(self, name: str) -> Path | None:
        """The artifact `name` on this machine, if the run has it."""
        if self.is_remote and name in self._remote(name):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            # MLflow may leave out the artifact's folder, so take the path that it returns.
            with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
                Path(self.client.download_artifacts(self.id, name, scratch)).replace(self.folder / name)
        return self.folder / name if (self.folder / name).exists() else None

    def send(self, wait: bool = False) -> None:
        """Send what is waiting, at most every few seconds. With `wait`, return only when all of it is sent."""
        due = wait or time.monotonic() - self._tried >= SEND_SECONDS
        while due and (self.unsent or self._errands):
            try:
                self._send_all()
            except Exception as error:  # MLflow passes on whatever its database or HTTP client raises
                self._note_outage(error)
                time.sleep(0.5 if wait else 0)
            self._tried, due = time.monotonic(), wait

    def set_status(self, status: str) -> None:
        """RUNNING, FINISHED, FAILED or KILLED, once all that went before has been sent."""
        change = self.client.update_run if status == "RUNNING" else self.client.set_terminated
        self._errands.append(lambda: change(self.id, status))
        self.send(wait=True)

    def give_up(self, status: str) -> None:
        """End the run as FAILED or KILLED within seconds, even if what went before cannot be sent."""
        self.outage_seconds = min(self.outage_seconds, 5)
        try:
            self.set_status(status)
        except (StoreLost, KeyboardInterrupt):
            with suppress(Exception):  # a full disk for the artifacts may leave the database well
                self.client.set_terminated(self.id, status)

    def _send_all(self) -> None:
        from mlflow.entities import Metric

        while self.unsent:
            self.client.log_batch(self.id, metrics=[Metric(*point) for point in self.unsent[:900]])
            del self.unsent[:900]
        while self._errands:
            self._errands[0]()
            del self._errands[0]
        if self._down_since is not None:
            log.info("The tracking store is back. Nothing was lost.")
        self._down_since = None

    def _note_outage(self, error: Exception) -> None:
        reason = reason_of(error)
        if self._down_since is None:
            self._down_since = time.monotonic()
            log.warning(f"The tracking store takes nothing ({reason}). Trying for {self.outage_seconds:g} s.")
        if time.monotonic() - self._down_since >= self.outage_seconds:
            raise StoreLost(f"The tracking store has taken nothing for {self.outage_seconds:g} s: {reason}.") from None

    def _upload(self, name: str) -> None:
        path, parent = self.folder / name, name.rpartition("/")[0] or None
        if self.is_remote:  # by its turn, a newer checkpoint may have displaced it
            self._errands.append(lambda: path.exists() and self.client.log_artifact(self.id, str(path), parent))

    def _remote(self, sibling: str) -> set[str]:
        """The server's artifacts in the folder of `sibling`. A name that leads out of that folder is ignored."""
        parent = sibling.rpartition("/")[0]
        listed = (artifact.path for artifact in self.client.list_artifacts(self.id, parent or None))
        return {name for name in listed if name.rpartition("/")[0] == parent and not name.endswith("..")}


def reason_of(error: Exception) -> str:
    """A store's error in a few words, with no password."""
    text = redact(str(error).strip().split("\n")[0])
    return "the server does not answer" if "Max retries exceeded" in text else text[:300]


def _parameter_key(key: str) -> str:
    return re.sub(r"[^\w .-]|^\.+", "_", key)[:250] or "_"
