"""MLflow's model registry, in which a version stands for the run that it was registered from."""

import re
from contextlib import suppress
from pathlib import Path

from seqexp.errors import UserError
from seqexp.tracking.client import Client
from seqexp.tracking.faults import Refused
from seqexp.tracking.run import Run

_MODEL = re.compile(r"models:/+(?P<name>[^/]+?)(?:@(?P<alias>[^/@]+)|/(?P<version>[^/]+)/?)")


class RegisteredRun(Run):
    """A run as its registered version has it: by the model's own copy of its files, which is never replaced."""

    def fetch(self, name: str) -> Path | None:
        """The model's copy of the artifact `name`, or else the run's."""
        return super().fetch(f"model/data/{name}") or super().fetch(name)

    def names(self, folder: str) -> list[str]:
        """The artifacts in the model's copy of `folder`. It has no checkpoints."""
        return super().names(f"model/data/{folder}")


def versions_of(run: Run) -> list[str]:
    """The `models:/` addresses of the versions that were registered from this run."""
    with suppress(Refused):  # not every store has a registry
        for condition in (f"run_id = '{run.id}'", f"source_path LIKE '%{run.id}%'"):
            if found := run.client.search_model_versions(condition):
                return [f"models:/{entry.name}/{entry.version}" for entry in found]
    return []


def registered_run(client: Client, reference: str, key: str) -> str | None:
    """The id of the run behind `reference`, if that is a `models:/` address. `key` is blamed in an error."""
    if not reference.startswith("models:"):
        return None
    model = _MODEL.fullmatch(reference)
    if not model:
        raise UserError(f"{key}={reference}: write models:/NAME/VERSION, models:/NAME/latest or models:/NAME@ALIAS.")
    name, version = model["name"], model["version"]
    try:
        if not version:
            found = [client.get_model_version_by_alias(name, model["alias"])]
        elif version.isdecimal():
            found = [client.get_model_version(name, version)]
        else:  # the latest of each stage
            latest = client.get_registered_model(name).latest_versions
            found = [entry for entry in latest if version.lower() in ("latest", entry.current_stage.lower())]
    except Refused as error:
        raise UserError(f"{key}={reference} is not in the registry: {error.reason}.") from None
    if not found:
        raise UserError(f"{key}={reference}: the model has no such version. Give a number, or latest.")
    chosen = max(found, key=lambda entry: int(entry.version))
    run = chosen.run_id or "".join(re.findall(r"^runs:/+(\w+)/", chosen.source))
    if not run:
        raise UserError(f"{key}={reference} names no run. Register the model as runs:/RUN/model.")
    return run
