"""A run's files: in a folder, at a service that takes uploads, or on a disk that only the server sees."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

from seqexp.base import atomic
from seqexp.base.messages import log
from seqexp.base.passwords import redact
from seqexp.errors import RunError
from seqexp.tracking.address import folder_of
from seqexp.tracking.client import REQUEST_SECONDS, Client, in_background
from seqexp.tracking.faults import reason_of
from seqexp.tracking.outbox import Outbox


class Artifacts:
    """The files of the run that MLflow's `record` describes. Uploads and deletions wait in `outbox`."""

    def __init__(self, client: Client, record: Any, outbox: Outbox) -> None:
        self.client, self.record, self.outbox = client, record, outbox
        self.id: str = record.info.run_id
        self._own_folder = folder_of(record.info.artifact_uri)
        self.is_remote = self._own_folder is None
        self._may_delete = True

    @property
    def place(self) -> str:
        """Where the store says that the files are, for a message."""
        return str(self._own_folder or redact(self.record.info.artifact_uri))

    @cached_property
    def out_of_reach(self) -> bool:
        """Whether its files are on another machine's disk, or gone. A run has files before it has a metric."""
        if self._own_folder is None:
            return self.place.startswith("mlflow-artifacts:") and not is_served(self.client)
        with suppress(OSError):
            if any(not name.startswith(".") for name in os.listdir(self._own_folder)):
                return False
        return bool(self.record.data.metrics)

    @cached_property
    def folder(self) -> Path:
        """The run's artifacts or, if those are elsewhere, their copy on this machine."""
        if self._own_folder and not self.out_of_reach:
            return self._own_folder
        if not re.fullmatch(r"[\w-]+", self.id):
            raise RunError(f"The store gave a run the id {self.id!r}, which cannot name a folder.")
        return state_folder() / self.id

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Write the artifact `name`. It appears whole or not at all."""
        if self.out_of_reach:
            raise RunError(f"The files of run {self.id} are in {self.place}, which this machine cannot write to.")
        with atomic.writing(self.folder / name) as file:
            yield file
        if self.is_remote:
            self.outbox.calls.append(partial(self._remote.upload, self.folder / name, name))

    def write_text(self, name: str, text: str) -> None:
        """Write the artifact `name` as UTF-8."""
        with self.writing(name) as file:
            file.write(text.encode())

    def add_file(self, name: str, source: Path) -> None:
        """Copy `source` to the artifact `name`."""
        with self.writing(name) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)

    def link(self, name: str, original: str) -> None:
        """Store the artifact `original` as `name` too. Writing either anew leaves the other as it is."""
        self.add_file(name, self.folder / original)
        shared = (self.folder / name).with_name(".link.partial")
        with suppress(OSError):  # on a file system without hard links, the copy stays
            shared.unlink(missing_ok=True)
            shared.hardlink_to(self.folder / original)
            shared.replace(self.folder / name)

    def remove(self, name: str) -> None:
        """Delete the artifact `name`, here and, if that is allowed, on the server."""
        (self.folder / name).unlink(missing_ok=True)
        if self.is_remote:
            self.outbox.calls.append(partial(self._delete, name))

    def names(self, folder: str) -> list[str]:
        """The artifacts in `folder`, in order: those of the store, and those that never reached it."""
        local = {f"{folder}/{path.name}" for path in (self.folder / folder).glob("[!.]*")}
        return sorted(local | self._listed(folder).keys())

    def fetch(self, name: str) -> Path | None:
        """The artifact `name` on this machine, if the run has it."""
        sizes = self._listed(name.rpartition("/")[0])
        if name in sizes:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
                self._remote.download(name, scratch, sizes[name]).replace(self.folder / name)
        return self.folder / name if (self.folder / name).exists() else None

    @cached_property
    def _remote(self) -> Repository:
        return (Repository if self.is_remote else ServerDisk)(self.client, self.record)

    def _listed(self, folder: str) -> dict[str, int]:
        """The sizes of the files in the store's `folder`, if this machine has only a copy."""
        has_remote = is_served(self.client) if self.out_of_reach else self.is_remote
        return self._remote.sizes(folder) if has_remote else {}

    def _delete(self, name: str) -> None:
        if self._may_delete and name in self._listed(name.rpartition("/")[0]):
            try:
                self._remote.delete(name)
            except Exception as error:  # it needs MANAGE, and some services cannot delete at all
                self._may_delete = False
                reason = reason_of(error).partition(". ")[0]
                log.warning(f"Old checkpoints stay on the server, which does not delete them: {reason}.")


def state_folder() -> Path:
    """Where this user keeps what belongs to a store that is elsewhere."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "seqexp"


def is_served(client: Client) -> bool:
    """Whether the store is an `mlflow server`."""
    return client.plain.tracking_uri.startswith(("http://", "https://"))


class Repository:
    """A service that MLflow can write to: a server's own artifact store, S3 and their like."""

    def __init__(self, client: Client, record: Any) -> None:
        self.client, self.id, self.uri = client, record.info.run_id, record.info.artifact_uri

    def sizes(self, folder: str) -> dict[str, int]:
        """Of each file in `folder`. A name that leads out of that folder is ignored."""
        listed = self.client.call(lambda: self._list(folder))
        return {name: size or 0 for name, size in listed if name.rpartition("/")[0] == folder and name[-2:] != ".."}

    def download(self, name: str, folder: str, size: int) -> Path:
        """Returns the file's path, somewhere in `folder`."""
        return self.client.call(lambda: self._download(name, folder), size)

    def upload(self, path: Path, name: str) -> None:
        """Unless the file has gone: by its turn, a newer checkpoint may have displaced it."""

        def put() -> None:
            try:
                self._repository().log_artifact(str(path), name.rpartition("/")[0] or None)
            except FileNotFoundError:
                if path.exists():
                    raise

        with suppress(FileNotFoundError):
            self.client.call(put, path.stat().st_size)

    def delete(self, name: str) -> None:
        """With one try, for nothing depends on it."""
        in_background(lambda: self._repository().delete_artifacts(name)).result(REQUEST_SECONDS)

    def _repository(self) -> Any:
        """Not the client's own, which it keeps by the run's id: with the address and login of its first use."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        return get_artifact_repository(self.uri, tracking_uri=self.client.plain.tracking_uri)

    def _list(self, folder: str) -> list[tuple[str, int | None]]:
        return [(file.path, file.file_size) for file in self._repository().list_artifacts(folder or None)]

    def _download(self, name: str, folder: str) -> Path:
        """By the method that every repository implements. `download_artifacts` turns each error into mere text."""
        path = Path(folder, "file")
        self._repository()._download_file(name, str(path))
        return path


class ServerDisk(Repository):
    """A plain folder, as the server sees it. MLflow's client would look on its own disk, so ask as the UI does."""

    def _list(self, folder: str) -> list[tuple[str, int | None]]:
        files = self._get("/api/2.0/mlflow/artifacts/list", folder).json().get("files", [])
        return [(file["path"], int(file.get("file_size", 0))) for file in files]

    def _download(self, name: str, folder: str) -> Path:
        path = Path(folder, "file")
        with self._get("/get-artifact", name) as response, path.open("wb") as file:
            file.writelines(response.iter_content(1 << 20))
        return path

    def _get(self, endpoint: str, path: str) -> Any:
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import augmented_raise_for_status, http_request

        login = get_default_host_creds(self.client.plain.tracking_uri)
        response = http_request(login, endpoint, "GET", params={"run_id": self.id, "path": path or None}, stream=True)
        augmented_raise_for_status(response)
        return response
