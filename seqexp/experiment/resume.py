"""Where a resumed run goes on, what may change in it, and what makes it another experiment."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from seqexp.base.messages import log
from seqexp.config.components import unknown_key
from seqexp.config.defaults import default_values, flatten
from seqexp.config.identity import RESUMABLE, has_effect
from seqexp.config.run_config import GROUPS, Config
from seqexp.data.sources.generator import Generator
from seqexp.data.sources.table import Table
from seqexp.errors import OtherData, UserError
from seqexp.experiment.preparation import Prepared
from seqexp.experiment.rerun import with_code_of
from seqexp.runs.format import CHECKPOINTS
from seqexp.runs.saved import Saved, checkpoints
from seqexp.tracking.run import Run
from seqexp.training.checkpoint import Checkpoint
from seqexp.training.progress import Progress


def resumed_config(saved: Saved, config: Config, typed_keys: Iterable[str]) -> Config:
    """The stored config, with the keys that the user has typed now. `config` holds their values."""
    stored, changes = saved.config, {}
    old = default_values({group: stored.choices.get(group) for group in GROUPS}) | flatten(stored.values)
    new = flatten(config.values)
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
                if old.get(name) != new.get(name):
                    section, own_key, *_ = *name.split("."), ""
                    if section in GROUPS and own_key not in stored.values[section] and name not in old:
                        raise unknown_key(name, (one for one in old if not one.endswith("._target_")))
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


def data_is_the_same(saved: Saved, data: Prepared) -> bool:
    """Refuses changed files. A generator that gives other data is let by, and the run is then no longer exact."""
    old, new = saved.manifest.checksums, data.checksums
    changed = [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]
    if changed and not data.dataset.stream:
        raise OtherData(
            f"The data has changed since the run began: the checksum differs for {', '.join(changed)} (data.train is "
            f"{saved.config.source.train}). Restore it, or start a new run with init_from={saved.run.id}."
        )
    return not changed


@contextmanager
def explaining_misreads(saved: Saved) -> Iterator[None]:
    """Add to a refusal of a run's table that it need not have changed: format 1's reader got some tables wrong."""
    try:
        yield
    except OtherData as error:
        if saved.manifest.format > 1 or not isinstance(saved.config.source, Table):
            raise
        raise UserError(
            f"{error}\nIf the file is as it was, the earlier seqexp that stored this run misread it, as it did some "
            "calendars, clock changes, headers and last rows. This one reads other steps from it, so the run cannot "
            "go on exactly. It still predicts, and describe shows what is read."
        ) from None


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
