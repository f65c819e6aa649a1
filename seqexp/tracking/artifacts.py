"""A run's files: in a folder, at a service that takes uploads, or on a disk that only the server sees."""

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
from seqexp.tracking.client import Client
from seqexp.tracking.faults import reason_of
from seqexp.tracking.outbox import Outbox
from seqexp.tracking.repositories import Repository, ServersDisk, is_served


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
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "seqexp" / self.id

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
        if name in (sizes := self._listed(name.rpartition("/")[0])):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
                self._remote.download(name, scratch, sizes[name]).replace(self.folder / name)
        return self.folder / name if (self.folder / name).exists() else None

    @cached_property
    def _remote(self) -> Repository:
        return (Repository if self.is_remote else ServersDisk)(self.client, self.record)

    def _listed(self, folder: str) -> dict[str, int]:
        """The sizes of the files in the store's `folder`, if this machine has only a copy."""
        return self._remote.sizes(folder) if (is_served(self.client) if self.out_of_reach else self.is_remote) else {}

    def _delete(self, name: str) -> None:
        if self._may_delete and name in self._listed(name.rpartition("/")[0]):
            try:
                self._remote.delete(name)
            except Exception as error:  # it needs MANAGE, and some services cannot delete at all
                self._may_delete = False
                reason = reason_of(error).partition(". ")[0]
                log.warning(f"Old checkpoints stay on the server, which does not delete them: {reason}.")
