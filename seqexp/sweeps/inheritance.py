"""A sweep that goes on keeps the settings that it began with, whatever the defaults are today.

It is a three-way merge. A trial has an earlier run's config, but for what the trial's command says anew, and for all
that follows from that. What follows shows when the command is composed twice: as it is, and as it was for that run.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from typing import Any

from seqexp.base.environment_text import interpolations_in
from seqexp.base.plain_text import hydra_text
from seqexp.config.defaults import flatten
from seqexp.config.identity import has_effect
from seqexp.config.run_config import GROUPS, PARTS, Config
from seqexp.config.settings import bare_key
from seqexp.data.dataset import SPLITS
from seqexp.errors import UserError

_ABSENT: Any = object()
_PATHS = {f"data.{split}{suffix}" for split in SPLITS for suffix in ("", "_labels")} | {"data.labels"}
"""Data may move, and its checksums show whether it is the same."""


def inherited(
    today: Config,
    overrides: Sequence[str],
    stored: Config,
    unchanged: Collection[str],
    compose: Callable[[tuple[str, ...]], Config],
) -> Config:
    """The config of a trial in a sweep that goes on.

    Args:
        today: What the trial's `overrides` compose to.
        overrides: The trial's, as Hydra gets them.
        stored: The config of an earlier run of the sweep.
        unchanged: The keys that the trial's command and that run's set alike.
        compose: Gives the config for other overrides.
    """
    new_keys = {_key(override) for override in overrides if _key(override) not in unchanged}
    try:
        base = compose(_as_for(stored, overrides, new_keys))
    except UserError:  # the command has keys that the run's options lack, so it asks for something else
        return today
    flat = flatten(today.values)
    new_keys |= {key for key in flat if not has_effect(key) or interpolations_in(flat[key])}
    new_keys |= {key for key in _PATHS if flat.get(key)}
    choices = _merged(stored.choices, base.choices, today.choices, new_keys)
    values = _merged(stored.values, base.values, today.values, new_keys - set(GROUPS))
    for group in GROUPS:
        if today.choices.get(group) != base.choices.get(group):  # another option has its own class and keys
            own = today.values[group]
            values[group] = {key: values[group].get(key, own[key]) for key in own} | {"_target_": own["_target_"]}
        elif values[group]["_target_"] == today.values[group]["_target_"]:  # the user's class may have gained a key
            values[group] = today.values[group] | values[group]
    trusted = [part for part in PARTS if today.keys.trust or _code(values, part) == _code(today.values, part)]
    return Config(values, choices, trusted)


def _as_for(stored: Config, overrides: Sequence[str], new_keys: Collection[str]) -> tuple[str, ...]:
    """The overrides, with the stored run's value for each of the `new_keys`. Only plain ones come from the store."""
    known = flatten(stored.values) | stored.choices
    before = []
    for override in overrides:
        key = _key(override)
        value = known.get(key, _ABSENT)
        if key not in new_keys or not has_effect(key) or key.endswith("_target_") or key in _PATHS:
            before.append(override)
        elif value is not _ABSENT and not isinstance(value, dict):
            before.append(f"{override.partition('=')[0]}={_spelled(value)}")
    return tuple(before)


def _spelled(value: Any) -> str:
    """As an override's value, in which nothing is interpolated."""
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    return json.dumps(value) if isinstance(value, int | float | None) else hydra_text(str(value))


def _merged(stored: Any, base: Any, today: Any, new_keys: Collection[str], key: str = "") -> Any:
    """`stored`, but for the `new_keys` and for whatever differs between `base` and `today`."""
    if key in new_keys:
        return today
    if not all(isinstance(values, dict) for values in (stored, base, today)):
        has_new_key = any(new_key.startswith(f"{key}.") for new_key in new_keys)
        return today if has_new_key or today != base else stored
    merged = {}
    for name in today | stored:
        inner = f"{key}.{name}" if key else name
        merged[name] = _merged(
            stored.get(name, _ABSENT), base.get(name, _ABSENT), today.get(name, _ABSENT), new_keys, inner
        )
    return {name: value for name, value in merged.items() if value is not _ABSENT}


def _code(values: dict[str, Any], group: str) -> list[Any]:
    """The values of a group that can name code: its class, and a generator's functions with their arguments."""
    if group == "cells":
        return [own.get("_target_") for own in (values.get(group) or {}).values()]
    return [values[group].get(key) for key in ("_target_", "args", *SPLITS)]


def _key(override: str) -> str:
    return bare_key(override.partition("=")[0])
