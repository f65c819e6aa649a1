"""Which keys define a run: for a sweep that knows its trials, for `compare`'s groups, and for resuming.

A key's role is marked on its field (`NO_EFFECT`, `LIMIT`). A key or a group at its default counts as absent, so adding
one changes no earlier run's identity.
"""

import re
from collections.abc import Mapping
from typing import Any

from seqexp.base.bounds import LIMIT, NO_EFFECT
from seqexp.base.environment_text import revealed
from seqexp.config.components import annotations_of
from seqexp.config.defaults import default_option, default_values, flatten, option_values, own_targets
from seqexp.config.run_config import GROUPS, SETTINGS, Config, RunKeys

_MARKS = {
    prefix + name: getattr(hint, "__metadata__", ())
    for prefix, kind in {"": RunKeys, **{f"{section}.": kind for section, kind in SETTINGS.items()}}.items()
    for name, hint in annotations_of(kind).items()
}
RESUMABLE = [key for key, marks in _MARKS.items() if "." in key and (LIMIT in marks or NO_EFFECT in marks)]
"""The keys of sections that a resumed run may change."""


def has_effect(key: str) -> bool:
    """Whether the dotted `key` bears on what a run learns."""
    return key.partition(".")[0] != "tracking" and NO_EFFECT not in _MARKS.get(key, ())


def identity(config: Config) -> dict[str, Any]:
    """The flat values that tell this experiment from any other: those that have an effect and are not the default."""
    values, defaults = flatten(revealed(config.to_store())), list(default_values({}).items())
    for group in GROUPS:
        ours, target = own_targets(group), f"{group}._target_"
        defaults.append((target, option_values(group, default_option(group))["_target_"]))
        # A user's class may inherit the keys of any option of ours.
        for option in [ours[values[target]]] if values[target] in ours else ours.values():
            defaults += [item for item in default_values({group: option}).items() if item[0] != target]
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in values.items()
        if has_effect(key) and (key, value) not in defaults
    }


def comparable(parameters: Mapping[str, Any]) -> dict[str, str]:
    """A run's MLflow parameters that have an effect, spelled one way, with the defaults of any that it lacks."""
    choices = {group: parameters.get(group) or default_option(group) for group in GROUPS}
    return {
        key: re.sub(r"^(-?\d+)\.0$", r"\1", str(value))
        for key, value in {**choices, **default_values(choices), **parameters}.items()
        if has_effect(key) and not key.endswith("._target_")
    }
