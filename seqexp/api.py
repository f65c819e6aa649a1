"""seqexp from Python. `seqexp.describe` and `seqexp.analyze` are the commands' modules, hence the longer names."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from seqexp.analysis.findings import Analysis, analyse
from seqexp.analysis.report import Report
from seqexp.base.passwords import forgetting_password
from seqexp.base.user_code.finding import find_modules_in
from seqexp.config.components import typed
from seqexp.config.composing import compose
from seqexp.config.defaults import option_values
from seqexp.config.overrides import retyped
from seqexp.config.run_config import Config
from seqexp.data.objects import is_frame
from seqexp.data.sources import in_memory
from seqexp.errors import UserError
from seqexp.experiment import lifecycle, start
from seqexp.experiment.description import Description, description_of
from seqexp.experiment.rerun import repeated, repeated_run, typed_keys
from seqexp.experiment.workers import place_in_cluster
from seqexp.inference.trained import TrainedModel
from seqexp.runs.saved import Saved
from seqexp.tracking.settings import TrackingSettings


@forgetting_password()
def fit(
    overrides: Sequence[str] | str = (),
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    config_dir: str | None = None,
) -> lifecycle.Result:
    """Train a model, as `seqexp train` does. Whatever ends the run early is raised.

    Args:
        overrides: As on the command line, in a list or in one string.
        train, valid, test: Data in memory: arrays, (arrays, labels) tuples, DataFrames, generator functions, lists of
            generators or lists of lines. An array is [sequences, steps, features], or a list of [steps, features].
        config_dir: A folder with options and experiments of your own.

    Returns:
        The run's `run_id` and its final `metrics`, such as "test/loss".
    """
    config, launch = _composed(overrides, config_dir, to_train=True, train=train, valid=valid, test=test)
    result = start.train(config, launch)
    if result.error:
        result.error.add_note(f"Run {result.run_id} is {result.status}.")
        raise result.error
    return result


def load(run: str, tracking_uri: str | os.PathLike[str] | None = None, trust: bool = False) -> TrainedModel:
    """Open a stored run's best weights, to predict, stream or generate.

    Args:
        run: The run's id, a unique prefix of that, "last", or a registered model's "models:/NAME/VERSION".
        tracking_uri: The store. By default MLFLOW_TRACKING_URI, or else mlflow.db in the working folder.
        trust: Allow running the user's code that the run has stored, such as a cell.

    Returns:
        The trained model.
    """
    if isinstance(run, lifecycle.Result):
        raise UserError("load takes a run's id. Give it result.run_id.")
    if trust:
        find_modules_in([os.getcwd()])
    tracking = TrackingSettings(uri=os.fspath(tracking_uri) if tracking_uri else None)
    return TrainedModel(Saved.open(run, tracking, trust)).ready()


def describe_data(
    overrides: Sequence[str] | str = (),
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    config_dir: str | None = None,
) -> Description:
    """Show what `fit` would read, without training.

    Args:
        overrides, train, valid, test, config_dir: As for `fit`.

    Returns:
        A dictionary that prints as `seqexp describe` does.
    """
    config, launch = _composed(overrides, config_dir, train=train, valid=valid, test=test)
    description = description_of(config, launch.data)
    description.warn()
    return description


def analyze_run(model: TrainedModel, sequences: Any = None, **keys: Any) -> Report:
    """Cluster `sequences`, or else a split of the run's data, by their gates. Nothing is written or logged.

    Args:
        model: From `load`.
        sequences: Whatever the model's `predict` takes.
        **keys: Those of `seqexp analyze`: `split`, `clusters`, `pool`, `gates`, `layer`, `lags` and `seed`.

    Returns:
        The report of the analysis.
    """
    if not isinstance(model, TrainedModel):
        raise UserError("analyze_run takes a model, as in seqexp.analyze_run(seqexp.load(run_id), ...).")
    if opening := keys.keys() & {"run", "trust"}:
        raise UserError(f"{min(opening)}= has no meaning for a model that is loaded. Give it to seqexp.load.")
    request = typed(Analysis, keys)
    if sequences is None and not request.input and model.saved.config.keys.in_memory:
        raise UserError("This run's data was given in memory, and is not stored. Give it: analyze_run(model, data).")
    return Report(model, analyse(model, request, sequences))


def _composed(
    overrides: Sequence[str] | str, config_dir: str | None, to_train: bool = False, **splits: Any
) -> tuple[Config, lifecycle.Launch]:
    written = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    all_text = all(isinstance(override, str) for override in written)
    if not all_text or isinstance(overrides, Mapping) or is_frame(overrides):
        raise UserError('The first argument is a list of overrides, and data goes by name: (["cell=gru"], train=data).')
    given = {name: in_memory.with_frames(data) for name, data in splits.items() if data is not None}
    implied = _source_for(given, written, config_dir) if given else []
    invocation = compose("train", [*implied, *written], config_dir)
    config = Config(invocation.values, invocation.choices)
    cluster = place_in_cluster(config) if to_train else None
    config = repeated(config, invocation.overrides)
    if given:
        config = config.changed({"in_memory": list(given)} | {f"data.{name}": None for name in given})
    if in_memory.is_read_once(given.get("train")) and not config.keys.resume:
        if "trainer.epochs" in typed_keys(written) and config.trainer.epochs > 1:
            raise UserError(
                f"train= holds generators, which one epoch uses up. For trainer.epochs={config.trainer.epochs}, give a "
                "function that returns new ones."
            )
        config = config.changed({"trainer.epochs": 1})
    shown = retyped((text for text in invocation.overrides if not text.startswith("hydra.")), invocation.code_folders)
    return config, lifecycle.Launch(
        overrides=shown, code_folders=invocation.code_folders, data=given, cluster=cluster, repeats=repeated_run(config)
    )


def _source_for(given: in_memory.Given, written: list[str], config_dir: str | None) -> list[str]:
    """The override that chooses a source for `given`. An experiment keeps its own columns, or its level of text."""
    # A stored run has its source already.
    if any(re.match("data=|(resume|rerun)=(?!null$)", override) for override in written):
        return []
    of_tables = {f"data.{key}" for key in option_values("data", "table").keys() - option_values("data", "npy").keys()}
    kind = in_memory.kind_of(given, tabular=any(override.partition("=")[0] in of_tables for override in written))
    exp = [override for override in written if override.startswith("+exp=")]
    if exp and kind in ("table", "text"):
        alone = compose("train", exp, config_dir)
        source = Config(alone.values, alone.choices).source
        if isinstance(source, in_memory.SOURCES[kind]) or in_memory.is_labelled_text(source):
            return []
    return [f"data={kind}"]
