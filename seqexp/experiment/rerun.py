"""`rerun=`: a new run from a stored one's config and code. And which code a run that is repeated or resumed gets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict

from seqexp.base.messages import log
from seqexp.base.plain_text import number
from seqexp.base.user_code import Code
from seqexp.config.defaults import default_option, flatten
from seqexp.config.layer_cells import check_cell_keys
from seqexp.config.run_config import GROUPS, Config
from seqexp.errors import UserError
from seqexp.runs.saved import Saved
from seqexp.tracking.records import Record
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store
from seqexp.training.metrics import Metrics


def typed_keys(overrides: Iterable[str]) -> list[str]:
    """The keys that these arguments of a command set."""
    return [override.partition("=")[0].lstrip("+~") for override in overrides if not override.startswith("-")]


def changes_model(overrides: Iterable[str]) -> bool:
    """Whether these arguments of a rerun may give it other layers, or another head, than the stored run has."""
    sections = {key.partition(".")[0] for key in typed_keys(overrides)}
    return bool(sections & {"cell", "cells", "block", "head", "model", "edited"})


def repeated(typed: Config, overrides: Iterable[str]) -> Config:
    """The config of the run that `rerun` names, with the other `overrides`. Without that key, `typed` itself."""
    if not typed.keys.rerun:
        return typed
    keys = typed_keys(overrides)
    if typed.keys.resume:
        raise UserError("rerun= starts a new run, and resume= goes on with one. Give one of the two.")
    if "exp" in keys:
        raise UserError("rerun= takes its settings from the run, in place of +exp. Give the keys that are to differ.")
    saved = Saved.open(typed.keys.rerun, typed.tracking, typed.keys.trust, key="rerun")
    stored = saved.config
    # An option may choose that of another group.
    groups = [group for group in GROUPS if group in keys or typed.choices.get(group) != default_option(group)]
    if typed.model.cells and "cell" not in groups:
        groups.append("cell")
    changes = {group: typed.values[group] for group in groups}
    parts = list(groups)
    if "cell" in groups:  # it takes the place of the run's cell, or of its mix
        changes |= {"cells": typed.values["cells"], "model.cells": typed.values["model"]["cells"]}
        parts.append("cells")
        if stored.model.cells and not typed.model.cells:  # the mix may have set the depth
            changes["model.layers"] = len(stored.model.widths)
    elif stored.model.cells and any(key.startswith("cell.") or key == "model.cells" for key in keys):
        raise UserError(f"{saved.name} has model.cells. Set cells.NAME.KEY, or choose one for all with cell=OPTION.")
    for name, value in flatten(typed.values).items():
        if any(f"{name}.".startswith(f"{key}.") for key in keys) and name.partition(".")[0] not in parts:
            changes[name] = value
    usual, tracking = asdict(TrackingSettings()), asdict(typed.tracking)
    for name in ("experiment", "figures"):
        if f"tracking.{name}" not in keys and tracking[name] == usual[name]:
            tracking[name] = getattr(stored.tracking, name)
    changes |= {"tracking": tracking, "rerun": saved.run.id, "trust": typed.keys.trust}
    config = Config(stored.values, stored.choices, {*stored.trusted, *parts})
    config = config.changed(changes, {group: typed.choices[group] for group in groups})
    check_cell_keys(keys, config.model.cells or [])
    if saved.run.tags.get("extended") or saved.run.tags.get("exact") == "false":
        log.warning(f"{saved.name} was resumed with other limits, code or hardware, so its result may not repeat.")
    steps = config.trainer.max_steps or 0
    if "trainer.max_steps" in keys and steps > (config.optim.total_steps or steps):
        log.warning(f"The schedule still ends at step {config.optim.total_steps:,}. Add optim.total_steps={steps}.")
    config = with_code_of(saved, config, typed.keys.edited)
    config.expected_checksums = {} if any(key.partition(".")[0] == "data" for key in keys) else saved.manifest.checksums
    return config


def repeated_run(config: Config) -> Record | None:
    """The run that a `repeated` config was made from."""
    return Record(Store(config.tracking).find(config.keys.rerun, "rerun")) if config.keys.rerun else None


def against(earlier: Record, metrics: Metrics) -> str:
    """Whether a rerun with these `metrics` has the `earlier` run's scores."""
    names = earlier.objective, earlier.objective.replace("valid/", "test/"), "test/loss"
    pairs = {name: (earlier.score(name), metrics.get(name)) for name in names}
    both = {name: (old, new) for name, (old, new) in pairs.items() if old is not None and new is not None}
    if not both:
        return f"It has no score to hold against run {earlier.id}."
    if all(old == new for old, new in both.values()):
        return f"It repeats run {earlier.id} exactly, in {' and '.join(both)}."
    gaps = (f"{name} {number(new)} for {number(old)} ({new - old:+.2g})" for name, (old, new) in both.items())
    return f"It differs from run {earlier.id}: {', '.join(gaps)}."


def with_code_of(saved: Saved, config: Config, edited: bool) -> Config:
    """`config` with the stored copy of each module that the run has, unless the user asks for their `edited` files."""
    if edited or not saved.manifest.code:
        saved.note_missing_code()
        return config.using(None)
    stored = saved.config.code
    places = config.using(stored).user_modules()
    if not set(saved.config.user_modules()) <= set(places):
        stored = stored.needed_by(places)
    if missing := [file.missing for file in stored.files.values() if file.missing]:
        raise UserError("\n".join([*missing, "Or add edited=true to use all your own files as they are now."]))
    new = Code.of(place for place in places if not stored.holds(place))
    for name in sorted(stored.files.keys() & new.files.keys()):
        if stored.files[name].source != new.files[name].source:
            raise UserError(
                f"{new.files[name].path} has been edited since {saved.name} stored it, and a part that you name "
                "imports it too. Add edited=true to use all your files as they are now."
            )
    if paths := stored.edited():
        log.warning(
            f"Edited since the run stored it: {', '.join(paths)}. Its stored copy is used; edited=true takes yours."
        )
    return config.using(Code(dict(sorted((stored.files | new.files).items())), stored=True))
