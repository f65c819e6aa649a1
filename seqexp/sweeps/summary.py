"""How a sweep ends: its result, its ranking, and the winner as an experiment file."""

from __future__ import annotations

import pickle
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from seqexp.base import atomic
from seqexp.base.messages import log
from seqexp.base.plain_text import uninterpolated
from seqexp.comparison import ranking
from seqexp.comparison.comparison import Comparison, compare
from seqexp.config.defaults import flatten, options
from seqexp.config.run_config import GROUPS, Config
from seqexp.errors import RunError, UserError
from seqexp.sweeps.charts import how_to_see
from seqexp.sweeps.multirun import Multirun
from seqexp.sweeps.sweeper import Sweep
from seqexp.sweeps.trial import Trial
from seqexp.tracking.records import Record


def rank(sweep: Sweep) -> Comparison | None:
    """Compare the sweep's runs, if any is complete."""
    records = [sweep.records[trial.key] for trial in sweep.trials if trial.key in sweep.records]
    try:
        return compare(records, tune=sweep.grid.tuned) if any(record.complete for record in records) else None
    except UserError as error:
        log.warning(f"There is no ranking. {error}")
        return None


def result(sweep: Sweep, comparison: Comparison | None) -> dict[str, Any]:
    """The content of the sweep's `result.json`."""
    trials = [_entry(sweep, trial) for trial in sweep.trials]
    best = comparison and next(entry for entry in trials if entry["run_id"] == comparison.best.id)
    return {"sweep": sweep.name, "trials": trials, "best": best}


def conclude(sweep: Sweep, comparison: Comparison | None) -> None:
    """Show the ranking, write the winner, and say what to run next."""
    if not any(sweep.status(trial) == "FINISHED" for trial in sweep.trials):
        raise RunError(f"No trial of sweep {sweep.name} has finished. The reasons are above, and in each run's tags.")
    store = sweep.store
    if comparison:
        ranking.show(comparison)
        record = comparison.groups[0].scored[0]
        trial = next(trial for trial in sweep.trials if sweep.records.get(trial.key) is record)
        log.info(f"To train the winner: {_write_winner(sweep, trial, record)}")
        if command := ranking.export_command(comparison):
            log.info(f"To export its best run: {command}{store.override}")
    log.info(f"For the report: python -m seqexp.compare {shlex.quote(f'sweep={sweep.name}')}{store.override}")
    log.info(f"To see the charts in MLflow: {how_to_see(store, list(sweep.records.values()))}")


def _entry(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    record = sweep.records.get(trial.key)
    entry = {"run_id": record and record.id, "status": sweep.status(trial), "settings": trial.settings}
    finished = record if record and record.status == "FINISHED" else None
    return entry | {
        "pruned": bool(finished and finished.pruned),
        "score": finished and finished.score(finished.objective),
    }


def _write_winner(sweep: Sweep, trial: Trial, record: Record) -> str:
    """Returns the command that trains it."""
    folder = sweep.multirun.output
    comment = f"The winner of sweep {sweep.name}: run {record.id}."
    for name, text in winner_files(sweep.multirun, trial.config, comment).items():
        atomic.write_text(folder / name, text)
    user_folders = sweep.multirun.code_folders[1:] if trial.config.names_foreign_code() else ()
    modules = "".join(f"PYTHONPATH={shlex.quote(path)} " for path in user_folders)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    return f"{modules}python -m seqexp.train --config-dir {shlex.quote(str(shown))} +exp=winner{sweep.store.override}"


def winner_files(multirun: Multirun, config: Config, comment: str) -> dict[str, str]:
    """`config` as `+exp=winner`, by file name. Hydra takes one --config-dir, so the user's own options are included."""
    values = {key: value for key, value in config.to_store().items() if key != "tracking"}
    choices = {group: config.choices[group] for group in GROUPS if group in config.choices}
    if config.model.cells:  # `cells` has their classes
        del choices["cell"], values["cell"]
    built_in = {group: option for group, option in choices.items() if option in options(group)}
    # Only what differs from the defaults, so that a group can still be switched under it.
    changes = _changes(values, _defaults(multirun, built_in, flatten(values)))
    files = {}
    for group in choices.keys() - built_in.keys():
        files[f"{group}/{choices[group]}.yaml"] = _yaml(values[group])
        changes.pop(group, None)
    body = {"defaults": [{f"override /{group}": option} for group, option in choices.items()]} | changes
    return files | {"exp/winner.yaml": f"# @package _global_\n# {' '.join(comment.split())}\n{_yaml(body)}"}


def _defaults(multirun: Multirun, choices: Mapping[str, str], winner: Mapping[str, Any]) -> dict[str, Any]:
    """What the winner's file gives if it sets no key. A default such as ${batching.size} follows `winner`."""
    config, composed = multirun.compose([f"{group}={option}" for group, option in choices.items()])
    unresolved: Any = OmegaConf.to_container(pickle.loads(composed))
    links = {f"${{{key}}}": value for key, value in winner.items()}
    linked = {key: links[text] for key, text in flatten(unresolved).items() if isinstance(text, str) and text in links}
    return config.changed(linked).values


def _changes(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    changes = {}
    for key, value in values.items():
        if key not in defaults or value != defaults[key]:
            nested = isinstance(value, dict) and isinstance(defaults.get(key), dict)
            changes[key] = _changes(value, defaults[key]) if nested else value
    return changes


def _yaml(values: Any) -> str:
    return OmegaConf.to_yaml(_escaped(values))


def _escaped(value: Any) -> Any:
    """So that OmegaConf finds no interpolation in it."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return uninterpolated(value) if isinstance(value, str) else value
