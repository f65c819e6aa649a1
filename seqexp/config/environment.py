"""Find the text in a config that `${oc.env:NAME}` gave, and read it again for a stored run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal, get_args, get_origin

from seqexp.base.environment_text import EnvironmentText, interpolations_in, map_text, texts_in
from seqexp.base.plain_text import uninterpolated
from seqexp.config.components import annotations_of
from seqexp.config.defaults import flatten
from seqexp.config.layer_cells import OPTIONS
from seqexp.config.run_config import GROUPS, PARTS
from seqexp.config.text_keys import TextKeys, classes_of
from seqexp.errors import UserError


def with_variable_names(config: Any, values: dict[str, Any]) -> dict[str, Any]:
    """`values`, which Hydra's `config` resolves to, with an `EnvironmentText` for the groups' text from variables.

    The keys outside the groups hold no free text: they are numbers, choices and the names of things in the store.
    """
    values = dict(values)
    with _recording_variables() as read:
        for group in GROUPS:
            if isinstance(values.get(group), dict):
                named = _with_names(config, group, values[group], read)
                values[group] = _only_free_text(group, named, values[group])
        for section in ("cells", OPTIONS) if "model" in values else ():
            for name, own in (values.get(section) or {}).items():
                named = _with_names(config[section], name, own, read)
                values[section] = values[section] | {name: _only_free_text("cell", named, own)}
    return values


def check_search_space(config: Any, keys: TextKeys) -> None:
    """Refuse free text from a variable among the values to sweep, which become each trial's name and tags."""
    from omegaconf import OmegaConf

    for parent, section in ((config.search, "space"), (config.hydra.sweeper, "params")):
        if not OmegaConf.is_dict(parent) or not OmegaConf.is_dict(parent.get(section)):
            continue
        plain: Any = OmegaConf.to_container(parent[section], resolve=True)
        with _recording_variables() as read:
            named = flatten({key: _with_names(parent[section], key, value, read) for key, value in plain.items()})
        for key, value in named.items():
            group, _, inner = key.lstrip("+~").partition(".")
            names = interpolations_in(value)
            if group not in PARTS or not inner or not names:
                continue
            field = inner.partition(".")[0]
            kind = next(keys.parts(group, field), None) if group in GROUPS else None
            if kind is None or _may_be_secret(kind, field, flatten(plain)[key]):
                raise UserError(
                    f"{key} takes {names[0]} in the sweep's {section}, whose values are stored with each trial. "
                    "Set the key on the command line or in an experiment file, where only the name is stored."
                )


def read_variables(values: dict[str, Any], interpolations: Sequence[str], owner: str, trust: bool) -> dict[str, Any]:
    """A stored config in which these `interpolations` have their values. Without `trust`, no variable is read.

    One that has no value is refused only when a part needs it: a served model does without the data's key.
    """

    def read(text: str) -> str:
        if text not in interpolations:
            return text
        needs = f"{owner} takes {text} from the environment."
        if not trust:
            return EnvironmentText.of(text, problem=f"{needs} If you know where the run comes from, add trust=true.")
        from omegaconf import OmegaConf
        from omegaconf.errors import OmegaConfBaseException

        try:
            resolved: Any = OmegaConf.to_container(OmegaConf.create([text]), resolve=True)
        except OmegaConfBaseException:
            return EnvironmentText.of(text, problem=f"{needs} Set the variable as it was for training.")
        return EnvironmentText.of(text, resolved[0])

    return values | {group: map_text(values[group], read) for group in PARTS if group in values}


@contextmanager
def _recording_variables() -> Iterator[dict[str, str]]:
    """Inside, each variable that `oc.env` reads is added to the dictionary."""
    from omegaconf import OmegaConf
    from omegaconf.resolvers import oc

    read: dict[str, str] = {}

    def recording(name: str, *default: Any) -> str | None:
        if os.environ.get(name):
            read[name] = os.environ[name]
        return oc.env(name, *default)

    OmegaConf.register_new_resolver("oc.env", recording, replace=True)
    try:
        yield read
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)


def _with_names(parent: Any, key: Any, value: Any, read: dict[str, str]) -> Any:
    """`value` is what `parent[key]` resolves to."""
    from omegaconf import OmegaConf

    read.clear()
    node = parent[key]
    if OmegaConf.is_dict(node) and not read:
        return {name: _with_names(node, name, item, read) for name, item in value.items()}
    if OmegaConf.is_list(node) and not read:
        return [_with_names(node, index, item, read) for index, item in enumerate(value)]
    if not read or not texts_in(value):
        return value
    if isinstance(value, str) and all(text in value for text in read.values()):
        return EnvironmentText.of(_interpolation(value, read), value)
    # A resolver such as oc.decode has changed the text, so only what was written gives it again.
    written: Any = OmegaConf.to_container(parent)
    return EnvironmentText.of(written[key], value)


def _interpolation(value: str, read: dict[str, str]) -> str:
    """One that gives `value` from the variables alone, whichever other keys it went through."""
    names = {text: name for name, text in read.items()}
    longest_first = sorted(names, key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, longest_first))})", value)
    interpolation = ""
    for literal, text in zip(parts[::2], parts[1::2], strict=False):
        # Backslashes just before an interpolation are escapes.
        interpolation += re.sub(r"(\\+)\Z", r"\1\1", uninterpolated(literal)) + f"${{oc.env:{names[text]}}}"
    return interpolation + uninterpolated(parts[-1])


def _only_free_text(group: str, named: dict[str, Any], plain: dict[str, Any]) -> dict[str, Any]:
    """Numbers, choices and paths to data keep their `plain` values: a run means nothing without them."""
    if not interpolations_in(named):
        return plain
    if "_target_" in plain:
        named = named | {"_target_": plain["_target_"]}
    kind = next(classes_of(group, [plain]), None)
    if kind is None:
        return named
    return named | {key: value for key, value in plain.items() if not _may_be_secret(kind, key, value)}


def _may_be_secret(kind: type, key: str, value: Any) -> bool:
    is_path = key in getattr(kind, "path_keys", ()) and "://" not in str(value)  # an address may hold a key
    return not is_path and _takes_free_text(annotations_of(kind).get(key, Any))


def _takes_free_text(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return _takes_free_text(get_args(hint)[0])
    if get_origin(hint) is Literal or hint in (int, float, bool, type(None), ...):
        return False
    return not get_args(hint) or any(map(_takes_free_text, get_args(hint)))
