"""`model.cells`: several options of the group `cell` at once, each with its keys under `cells.NAME`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from seqexp.config import defaults
from seqexp.config.settings import bare_key
from seqexp.errors import UserError

OPTIONS = "cell_options"
"""Where Hydra puts the options' own files. Under `cells` they would win over an experiment's values."""


def option_overrides(config: Any) -> list[str]:
    """The overrides that have Hydra load each option of `model.cells`. A stored config has them already."""
    given = config.get("cells") or {}
    names = [name for name in _names(config.get("model") or {}) if "_target_" not in (given.get(name) or {})]
    return [f"+cell@{OPTIONS}.{name}={name}" for name in names]


def with_cells(values: dict[str, Any], choices: dict[str, str], overrides: Sequence[str]) -> None:
    """Complete `cells` in composed `values`, and let `cell` stand for the mix."""
    if "model" not in values:  # it is no config of `train`
        return
    keys = [bare_key(override.partition("=")[0]) for override in overrides]
    names, options, given = _names(values.get("model") or {}), values.pop(OPTIONS, {}), values.get("cells") or {}
    for group in [group for group in choices if group.startswith("cell@")]:
        del choices[group]
    if not names and (values.get("resume") or values.get("rerun")):
        return  # the stored run has the cells
    check_cell_keys(keys, names)
    if names:
        shared = _set_by_experiment(values["cell"], choices.get("cell"))
        options = {name: {key: shared.get(key, value) for key, value in own.items()} for name, own in options.items()}
        values["cells"] = {name: options.get(name, {}) | (given.get(name) or {}) for name in names}
        values["cell"] = {"_target_": values["cells"][names[0]].get("_target_")}
        choices["cell"] = "+".join(names)
    elif given:
        values["cells"] = None


def _set_by_experiment(cell: dict[str, Any], option: str | None) -> dict[str, Any]:
    """The keys of `cell` that are not its option's. They hold for each cell of a mix that has them."""
    if option not in defaults.options("cell"):
        return {}
    usual = defaults.option_values("cell", option)
    return {key: value for key, value in cell.items() if key != "_target_" and value != usual.get(key)}


def check_cell_keys(keys: Sequence[str], names: Sequence[str]) -> None:
    """Refuse any of the typed `keys` that has no effect where `model.cells` has these `names`."""
    for key in keys:
        section, name, *_ = [*key.split("."), ""]
        if section == "cell" and names:
            raise UserError(
                f"{key} has no effect beside model.cells=[{','.join(names)}]. Each of those has its own keys, as in "
                f"cells.{names[0]}.convolution=4. For one cell in all layers, set model.cells=null."
            )
        if section == "cells" and name and name not in names:
            raise UserError(f"{key} has no effect, for {name} is not among model.cells. Add it there, or use cell.KEY.")


def _names(model: Any) -> list[str]:
    listed = model.get("cells")
    if not isinstance(listed, Sequence) or isinstance(listed, str):
        return []  # if it is not null, the check of the model's keys refuses it
    for name in listed:
        if not re.fullmatch(r"\w[\w-]*", str(name)):
            raise UserError(f"model.cells: {name} is no name of an option of cell. Write model.cells=[lstm,attention].")
    return list(dict.fromkeys(map(str, listed)))
