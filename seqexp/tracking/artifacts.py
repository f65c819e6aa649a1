"""A run's files, in a local store or on a server."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

from seqexp.base import atomic
from seqexp.base.passwords import redact
from seqexp.errors import RunError
from seqexp.tracking.outbox import Outbox


class Artifacts:
    """The files of the run that MLflow's `record` describes. Uploads and deletions wait in `outbox`."""

    def __init__(self, client: Any, record: Any, outbox: Outbox) -> None:
        self.client, self.record, self.outbox = client, record, outbox
        self.id: str = record.info.run_id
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

    @property
    def place(self) -> str:
        """Where the store says that the files are, for a message."""
        return redact(self.record.info.artifact_uri) if self.is_remote else str(self.folder)

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Write the artifact `name`. It appears whole or not at all."""
        path, parent = self.folder / name, name.rpartition("/")[0] or None
        with atomic.writing(path) as file:
            yield file
        if self.is_remote:  # by its turn, a newer checkpoint may have displaced it
            self.outbox.calls.append(lambda: path.exists() and self.client.log_artifact(self.id, str(path), parent))

    def write_text(self, name: str, text: str) -> None:
        """Write the artifact `name` as UTF-8."""
        with self.writing(name) as file:
            file.write(text.encode())

    def add_file(self, name: str, source: Path) -> None:
        """Copy `source` to the artifact `name`."""
        with self.writing(name) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)

    def remove(self, name: str) -> None:
        """Delete the artifact `name`, here and on the server."""
        (self.folder / name).unlink(missing_ok=True)
        if self.is_remote:
            from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

            artifacts = get_artifact_repository(self.record.info.artifact_uri, tracking_uri=self.client.tracking_uri)
            self.outbox.calls.append(lambda: name in self._remote(name) and artifacts.delete_artifacts(name))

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

    def _remote(self, sibling: str) -> set[str]:
        """The server's artifacts in the folder of `sibling`. A name that leads out of that folder is ignored."""
        parent = sibling.rpartition("/")[0]
        listed = (artifact.path for artifact in self.client.list_artifacts(self.id, parent or None))
        return {name for name in listed if name.rpartition("/")[0] == parent and not name.endswith("..")}
