"""Build a typed object from a config section, and refuse a wrong key or value by its name.

Hydra's own `instantiate` would call anything that a nested `_target_` names, and a config may come from a server.
"""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any, TypeVar, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from seqexp.base.environment_text import revealed
from seqexp.config.defaults import option_values, options, own_targets
from seqexp.errors import UserError

T = TypeVar("T")
_RULES = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def typed(kind: type[T], values: Any, section: str = "", **given: Any) -> T:
    """`kind(**values)`, with each value checked against its annotation. `section` is the keys' prefix in messages."""
    if not isinstance(values, Mapping):
        raise UserError(f"{section}={values}: {section} is a section. Set one of its keys, as in {section}.KEY=VALUE.")
    prefix = f"{section}." if section else ""
    parameters = {name: p for name, p in inspect.signature(kind).parameters.items() if name not in given}
    hints = annotations_of(kind)  # type: ignore[arg-type]
    checked = {}
    for key, value in values.items():
        if key not in parameters:
            raise unknown_key(f"{prefix}{key}", [prefix + name for name in parameters])
        try:
            checked[key] = _adapter(hints.get(key, Any)).validate_python(revealed(value))
        except ValidationError as error:
            problem = error.errors()[0]["msg"].replace("Input should", "it should").removeprefix("Value error, ")
            raise UserError(f"{prefix}{key}={'null' if value is None else value}: {problem}.") from None
    for name, parameter in parameters.items():
        if name not in checked and parameter.default is parameter.empty:
            raise UserError(f"{prefix}{name} is not set. Give it a value.")
    return kind(**checked, **given)


def component(kind: type[T], values: Any, group: str, **given: Any) -> T:
    """The option of `group` that `values` describes. `kind` is the class that they name."""
    return typed(kind, {key: value for key, value in values.items() if key != "_target_"}, group, **given)


def component_class(base: type[T], values: Any, group: str, import_module: Callable[[str], Any]) -> type[T]:
    """The subclass of `base` that the `_target_` of `values` names."""
    target = target_of(values, group)
    module, _, name = target.rpartition(".")
    try:
        kind = getattr(import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{group}._target_={target}: there is no module {error.name}. Put it in the working folder or in "
            "--config-dir, or install it."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{group}._target_={target}: {module} has no subclass of {base.__name__} called {name}.")
    if inspect.isabstract(kind):
        lacking = ", ".join(sorted(getattr(kind, "__abstractmethods__", ())))
        raise UserError(f"{group}._target_={target} is not complete. Give it these methods: {lacking}.")
    return kind


def target_of(values: Any, group: str) -> str:
    """The `module.Class` that a group's values name."""
    if isinstance(values, str):
        raise UserError(
            f'A config file has the line "{group}: {values}", which chooses no option. In its place, write:\n'
            f"defaults:\n  - override /{group}: {values}"
        )
    target = values.get("_target_") if isinstance(values, Mapping) else None
    if not isinstance(target, str) or "." not in target.lstrip(".") or target.startswith("."):
        raise UserError(f"{group} needs a _target_ of the form module.Class. Ours are: {', '.join(options(group))}.")
    return target


def unknown_key(key: str, known: Iterable[str]) -> UserError:
    """The error for a wrong key, with the nearest of the `known` ones."""
    known = sorted(known)
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.8)
    siblings = [name for name in known if name.rpartition(".")[0] == key.rpartition(".")[0]]
    group, _, name = key.partition(".")
    parts = own_targets(group).values() if name and group.isidentifier() else ()
    owners = [f"{group}={option}" for option in parts if name in option_values(group, option)]
    cure = ""
    if owners:
        cure = f"It is a key of {', '.join(owners)}."
    elif close:
        cure = f"Did you mean {close[0]}?"
    elif siblings:
        cure = f"Choose from {', '.join(siblings)}."
    return UserError(f"There is no key {key}. {cure}".strip())


@lru_cache(256)
def annotations_of(kind: type) -> dict[str, Any]:
    """The annotation of each key that `kind` takes."""
    annotated: Any = kind if is_dataclass(kind) else kind.__init__  # type: ignore[misc]
    try:
        return get_type_hints(annotated, include_extras=True)
    except NameError:  # a user's annotation that exists only for the type checker
        return {}


_ADAPTERS: dict[str, tuple[Any, TypeAdapter[Any]]] = {}


def _adapter(hint: Any) -> TypeAdapter[Any]:
    # By its text, for unions that differ only in their order are equal, yet convert differently.
    # Two versions of a user's class have one text, and are not equal.
    if repr(hint) not in _ADAPTERS or _ADAPTERS[repr(hint)][0] != hint:
        _ADAPTERS[repr(hint)] = hint, TypeAdapter(hint, config=_RULES)
    return _ADAPTERS[repr(hint)][1]
