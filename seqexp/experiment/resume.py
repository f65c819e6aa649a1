"""Where a resumed run goes on, what may change in it, and what makes it another experiment."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict

from seqexp.base.messages import log
from seqexp.config.components import unknown_key
from seqexp.config.defaults import flatten
from seqexp.config.identity import RESUMABLE, has_effect
from seqexp.config.run_config import GROUPS, Config
from seqexp.data.sources.generator import Generator
from seqexp.errors import OtherData, UserError
from seqexp.experiment.rerun import with_code_of
from seqexp.runs import migrate
from seqexp.runs.checksums import Checksums
from seqexp.runs.format import CHECKPOINTS
from seqexp.runs.saved import Saved, checkpoints
from seqexp.tracking.run import Run
from seqexp.training.checkpoint import Checkpoint
from seqexp.training.progress import Progress


def resumed_config(saved: Saved, config: Config, typed_keys: Iterable[str]) -> Config:
    """The stored config, with the keys that the user has typed now. `config` holds their values."""
    stored, changes = saved.config, {}
    old, new = flatten(stored.values), flatten(config.values)
    asked = old | saved.manifest.unresolved
    # Data may move: its checksums show whether it is the same.
    places = {f"data.{key}" for key in stored.source.path_keys}
    for key in typed_keys:
        if key in (*GROUPS, "exp"):
            if stored.choices.get(key) != config.choices.get(key):
                raise _another(key, stored.choices.get(key), config.choices.get(key))
        elif key in RESUMABLE or (key in places and not _is_another_function(stored, old.get(key), new.get(key))):
            changes[key] = new.get(key)
        elif has_effect(key):
            for name in sorted(name for name in old.keys() | new.keys() if f"{name}.".startswith(f"{key}.")):
                if new.get(name) not in (old.get(name), asked.get(name)):
                    section, _, inner = name.partition(".")
                    own_key = inner.partition(".")[0]
                    if section in GROUPS and own_key not in stored.values[section] and name not in old:
                        raise unknown_key(name, (known for known in old if not known.endswith("._target_")))
                    raise _another(name, old.get(name), new.get(name))
    keep = {name: getattr(stored.tracking, name) for name in ("experiment", "name", "sweep")}
    if "tracking.figures" not in typed_keys:
        keep["figures"] = stored.tracking.figures
    resumed = stored.changed(changes | {"tracking": asdict(config.tracking) | keep, "trust": config.keys.trust})
    resumed = with_code_of(saved, resumed, config.keys.edited)
    if not config.keys.edited and code_differs(saved, resumed):
        raise UserError(
            f"The code that you name differs from what {saved.name} stored. Leave the key out to go on with the "
            "stored code, or add edited=true to go on with yours."
        )
    return resumed


def code_differs(saved: Saved, config: Config) -> bool:
    """Whether `config` has other code than the run stored."""
    return bool(saved.config.code.stored) and saved.config.code.digest != config.code.digest


def why_data_differs(saved: Saved, checksums: Checksums, is_stream: bool) -> str | None:
    """Why a run that goes on with this data is no longer exact, if it is not. Files that have changed are refused."""
    manifest = saved.manifest
    changed = Checksums(manifest.checksums, manifest.index_checksums).changed_in(checksums)
    if not changed:
        return None
    if is_stream:
        return "the generator does not give the same data again"
    if migrate.may_have_misread(manifest.format, saved.config.values):
        return "its data has changed, or the earlier seqexp that stored it misread the data"
    raise OtherData(
        f"The data has changed since the run began: the checksum differs for {', '.join(changed)} (data.train is "
        f"{saved.config.source.train}). Restore it, or start a new run with init_from={saved.run.id}."
    )


def last_checkpoint(run: Run) -> tuple[Checkpoint | None, list[str]]:
    """The latest that is whole, and the names of those up to it. Any later one is damaged."""
    name, checkpoint = next(checkpoints(run), ("", None))
    names = run.names(CHECKPOINTS)
    if checkpoint is None and names:
        raise UserError(f"Every checkpoint of run {run.id} is damaged. Restore one, or train again.")
    return checkpoint, [other for other in names if other <= name]


def check_limits(saved: Saved, config: Config, at: Progress) -> None:
    """Refuse limits that the run has passed, and warn of those that will not help."""
    limits = config.trainer
    # The last step may pass the budget, so only one that was changed can be too low.
    budget = limits.max_targets if limits.max_targets != saved.config.trainer.max_targets else None
    if at.step > (limits.max_steps or at.step) or at.epoch > limits.epochs or at.targets > (budget or at.targets):
        raise UserError(
            f"Run {saved.run.id} has done {at.epoch} epochs, {at.step:,} steps and {at.targets:,} targets. "
            "Its limits can only be raised."
        )
    before = saved.config.trainer
    past_it = limits.max_steps != before.max_steps and (limits.max_steps or math.inf) > (at.total_steps or 0)
    longer = limits.epochs > before.epochs or (past_it and config.optim.total_steps)
    if config.optim.schedule in ("linear", "cosine") and at.total_steps and longer:
        log.warning(f"The learning rate stays near 0 after step {at.total_steps:,}, where its schedule ends.")
    if config.optim.schedule in ("linear", "cosine") and at.total_targets and limits.max_targets != at.total_targets:
        log.warning(f"The learning rate stays near 0 after {at.total_targets:,} targets, where its schedule ends.")
    if at.epoch == limits.epochs and (limits.max_steps or 0) > at.step:
        log.warning(f"The run has done all of its trainer.epochs={limits.epochs}. Raise that too, to train on.")


def rewind(run: Run, saved: Saved, config: Config, checkpoint: Checkpoint | None, kept: list[str]) -> None:
    """Make `run`, which is that of `saved` or a fork of it, ready to go on from `checkpoint`."""
    limits, before = config.trainer, saved.config.trainer
    if not run.record.data.params:  # it is a fork, or was killed before they were sent
        run.log_parameters(config.parameters())
    for damaged in set(run.names(CHECKPOINTS)) - set(kept):
        run.remove(damaged)
    for half_written in (run.folder / CHECKPOINTS).glob(".*.partial"):
        half_written.unlink()
    step, unsent = (checkpoint.record["progress"]["step"], checkpoint.record["unsent"]) if checkpoint else (0, [])
    run.continue_from(step, [tuple(point) for point in unsent])
    if any(getattr(limits, key) != getattr(before, key) for key in ("epochs", "max_steps", "max_targets")):
        run.set_tag("extended", "true")  # its parameters cannot change, and now understate it


def _is_another_function(stored: Config, old: object, new: object) -> bool:
    """A generator's data may differ from call to call, so only its name tells it from another."""
    return isinstance(stored.source, Generator) and str(old).rpartition(":")[2] != str(new).rpartition(":")[2]


def _another(key: str, old: object, new: object) -> UserError:
    return UserError(
        f"{key}={new} would make this another experiment: the run has {key}={old}. A resumed run may change only "
        f"{', '.join(RESUMABLE)}, and where its data lies. "
        "To start from its weights, use init_from= in place of resume=."
    )
