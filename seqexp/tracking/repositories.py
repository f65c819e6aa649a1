"""Move a run's files to and from a place that is no folder of this machine."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from seqexp.tracking.client import REQUEST_SECONDS, Client, in_background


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
        return [(one.path, one.file_size) for one in self._repository().list_artifacts(folder or None)]

    def _download(self, name: str, folder: str) -> Path:
        """By the method that every repository implements. `download_artifacts` turns each error into mere text."""
        path = Path(folder, "file")
        self._repository()._download_file(name, str(path))
        return path


class ServersDisk(Repository):
    """A plain folder, as the server sees it. MLflow's client would look on its own disk, so ask as the UI does."""

    def _list(self, folder: str) -> list[tuple[str, int | None]]:
        files = self._get("/api/2.0/mlflow/artifacts/list", folder).json().get("files", [])
        return [(one["path"], int(one.get("file_size", 0))) for one in files]

    def _download(self, name: str, folder: str) -> Path:
        with self._get("/get-artifact", name) as response, (path := Path(folder, "file")).open("wb") as file:
            file.writelines(response.iter_content(1 << 20))
        return path

    def _get(self, endpoint: str, path: str) -> Any:
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import augmented_raise_for_status, http_request

        login, query = get_default_host_creds(self.client.plain.tracking_uri), {"run_id": self.id, "path": path or None}
        augmented_raise_for_status(response := http_request(login, endpoint, "GET", params=query, stream=True))
        return response
