"""Which keys hold text, read from the annotations of the parts that take them, the user's own included."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml

from seqexp.base.user_code import Code
from seqexp.config.components import annotations_of
from seqexp.config.defaults import option_values, own_targets
from seqexp.config.run_config import GROUPS, SETTINGS, RunKeys, prepare_for


@dataclass(frozen=True)
class TextKeys:
    """`top` declares a command's keys that are in no section, and `config_dirs` hold the user's own options."""

    top: type = RunKeys
    config_dirs: Sequence[str] = ()

    def types(self, key: str) -> list[Any]:
        """The types that the dotted `key` may have if it takes text or a list of it, and otherwise none."""
        if key in ("hydra.run.dir", "hydra.sweep.dir"):
            return [str]
        section, _, name = key.rpartition(".")
        owners = self.parts(section, name) if section in GROUPS else [{"": self.top, **SETTINGS}.get(section)]
        found = (_members(annotations_of(owner).get(name)) for owner in owners if owner)
        texts = [types for types in found if str in types or list[str] in types]
        # Any of the parts may be chosen, so a list is allowed if one takes it.
        with_lists = [types for types in texts if any(get_origin(kind) is list for kind in types)]
        return next(iter(with_lists or texts), [])

    def parts(self, group: str, name: str) -> Iterator[type]:
        """The classes that may take the key. Which is chosen shows only once Hydra has read the overrides."""
        builtin = [option_values(group, option) for option in own_targets(group).values()]
        custom = list(self._user_options(group))
        return classes_of(group, [values for values in custom + builtin if name in values] or custom)

    def is_unlisted_field(self, key: str) -> bool:
        """Whether a class of the user's takes the dotted `key`, which its YAML file leaves out."""
        group, _, name = key.partition(".")
        name = name.partition(".")[0]
        lacking = [values for values in self._user_options(group) if name not in values] if group in GROUPS else []
        return any(name in inspect.signature(kind).parameters for kind in classes_of(group, lacking))

    def _user_options(self, group: str) -> Iterator[dict[str, Any]]:
        for folder in (Path(root, name) for root in self.config_dirs for name in (group, "exp")):
            for path in sorted(folder.glob("*.yaml")):
                with suppress(Exception):
                    values = yaml.safe_load(path.read_bytes())
                    values = values.get(group, values)
                    if isinstance(values["_target_"], str):
                        yield values


def classes_of(group: str, options: list[dict[str, Any]]) -> Iterator[type]:
    """The classes that these options of `group` name, as far as they can be imported."""
    for values in options:
        with suppress(Exception):  # if it is chosen, building it says what is wrong
            prepare_for(group, values["_target_"])
            module, _, name = values["_target_"].rpartition(".")
            yield getattr(Code().module(module), name)


def _members(hint: Any) -> list[Any]:
    if get_origin(hint) is Literal and not all(str(value).isidentifier() for value in get_args(hint)):
        return [str]  # a choice such as "," that Hydra would not read
    if get_origin(hint) is Annotated:
        return _members(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [member for argument in get_args(hint) for member in _members(argument)]
    return [hint]
