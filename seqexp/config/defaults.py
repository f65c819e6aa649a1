"""Read the options and defaults in conf/, without the cost of having Hydra compose them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""Inside the package when that is installed from a wheel, and beside it in a checkout."""


@cache
def options(group: str) -> list[str]:
    """The names of our own options of `group`."""
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@cache
def _read(name: str) -> dict[str, Any]:
    return yaml.safe_load((CONF / f"{name}.yaml").read_text("utf-8"))


def option_values(group: str, name: str) -> dict[str, Any]:
    """The keys of one of our options, with those that it inherits."""
    own = _own_values(group, name)
    inherited = [entry for entry in _read(f"{group}/{name}").get("defaults", ()) if isinstance(entry, str)]
    parents = [option_values(group, parent) for parent in inherited if parent != "_self_"]
    return {key: value for values in (*parents, own) for key, value in values.items()}


def _own_values(group: str, name: str) -> dict[str, Any]:
    """A recipe sets the keys of other sections too, and has its own under the group's name."""
    values = _read(f"{group}/{name}")
    return {key: value for key, value in values.get(group, values).items() if key != "defaults"}


@cache
def own_targets(group: str) -> dict[str, str]:
    """Each class that our own options of `group` name, and the option that does. Only these need no `trust`."""
    targets = {name: _own_values(group, name).get("_target_") for name in options(group)}
    return {target: name for name, target in targets.items() if target}


def default_option(group: str) -> str:
    """The option of `group` that conf/train.yaml chooses."""
    return next(entry[group] for entry in _read("train")["defaults"] if isinstance(entry, dict) and group in entry)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as one level of dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
    return flat
