"""What a new run records of where it came from, so that it can be repeated."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterable

from seqexp.base.environment_text import interpolations_in
from seqexp.base.messages import log
from seqexp.config.run_config import Config
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store


def pinned(config: Config) -> Config:
    """With the id in place of an `init_from` that will name another run tomorrow."""
    reference = config.keys.init_from
    if reference and (reference == "last" or reference.startswith("models:")):
        return config.changed({"init_from": Store(config.tracking).find(reference, "init_from").id})
    return config


def placed(config: Config, overrides: Iterable[str]) -> tuple[Config, dict[str, str]]:
    """The config and tags for a child of the caller's active MLflow run: in its experiment, unless one is named."""
    active = "mlflow" in sys.modules and sys.modules["mlflow"].active_run()
    if not active:
        return config, {}
    experiment = Store(config.tracking, create=True).experiment_of(active.info.run_id)
    if not experiment:
        return config, {}
    typed = any(override.lstrip("+").startswith("tracking.experiment=") for override in overrides)
    if not typed and config.tracking.experiment in (TrackingSettings.experiment, os.getenv("MLFLOW_EXPERIMENT_NAME")):
        config = config.changed({"tracking.experiment": experiment})
    return config, {"mlflow.parentRunId": active.info.run_id}


def command_of(config: Config, overrides: Iterable[str]) -> str:
    """The command that trains this run again, from the same folder."""
    words = []
    for override in overrides:
        key, _, value = override.partition("=")
        may_move = key in ("init_from", "rerun") and value.lstrip("'").startswith(("last", "models:"))
        words.append(f"{key}={config.values.get(key)}" if may_move else override)
    return shlex.join(["python", "-m", "seqexp.train", *words])


def check_code(config: Config) -> None:
    """Say what the run does not store, and so what a colleague will need."""
    if "__main__" in config.user_modules():
        log.warning(
            "A part of this run is defined in the script or notebook itself, so its code is not stored with the run. "
            "Move it to a module."
        )
    for file in config.code.files.values():
        if file.private:
            log.warning(
                f"{file.path} stays on this machine, for {file.private}. The run stores its digest. "
                "To use the run elsewhere, a colleague needs the same file."
            )
    if names := interpolations_in(config.values):
        log.info(
            f"The run stores {', '.join(names)} by name. To open it, a colleague needs trust=true and the environment."
        )
