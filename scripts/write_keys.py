"""Write docs/keys.md, the reference of keys, from the typed config.

    make keys

The keys and their defaults come from conf/, and the choices from the fields' annotations. A key's meaning is its entry
under `Args:` in the docstring of its class, or of a base class. There `docs/PAGE.md#heading` becomes a link. An option
of a group is described by the comment that opens its YAML file.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, get_args, get_origin, get_type_hints

import yaml

from seqexp.analysis.findings import Analysis
from seqexp.compare import Request
from seqexp.config.defaults import CONF, default_option, flatten, option_values, options
from seqexp.config.run_config import GROUPS, SETTINGS, RunKeys
from seqexp.doctor import Checkup
from seqexp.formats.exporting import Export
from seqexp.generate import Generation
from seqexp.inference.evaluation import Evaluation
from seqexp.predict import Prediction
from seqexp.sweeps.multirun import SweeperKeys
from seqexp.sweeps.space import SearchSettings
from seqexp.tracking.server import Serving

PAGE = Path(__file__).parents[1] / "docs" / "keys.md"
COMMANDS = {
    "evaluate": Evaluation,
    "predict": Prediction,
    "generate": Generation,
    "analyze": Analysis,
    "compare": Request,
    "export": Export,
    "ui": Serving,
    "doctor": Checkup,
}
OPENING = """<!-- Written by `make keys`. Edit the docstrings and conf/, and not this page. -->

# Keys

Every key with its default, and in brackets its other choices. [The command line](config.md) says how to set them.
`describe` takes the keys of `train`."""


@dataclass(frozen=True)
class Key:
    """A row of the reference."""

    name: str
    default: str
    meaning: str


def arguments(kind: type) -> dict[str, str]:
    """What `Args:` says of each name, in the docstrings of the dataclass `kind` and its bases. The nearest wins."""
    found: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        section = inspect.cleandoc(base.__doc__ or "").partition("\nArgs:\n")[2].partition("\n\n")[0]
        for name, text in re.findall(r"^ {4}([\w.]+): (.*(?:\n {8}.*)*)", section, re.MULTILINE):
            found[name] = " ".join(text.split())
    if stale := {name.partition(".")[0] for name in found} - {field.name for field in fields(kind)}:
        raise ValueError(f"The docstring of {kind.__name__} describes what is no field: {', '.join(sorted(stale))}.")
    return found


def choices(hint: Any) -> list[str]:
    """The words that a field takes, if it takes nothing else but null."""
    members = [hint] if get_origin(hint) is Literal else [one for one in get_args(hint) if one is not type(None)]
    only_words = all(get_origin(one) is Literal for one in members)
    return [word for one in members for word in get_args(one)] if only_words else []


def spelled(value: Any) -> str:
    """A value of a YAML file, as an override would give it."""
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value).removesuffix(".0") or '""'


def keys_of(kind: type, values: Mapping[str, Any], prefix: str = "") -> list[Key]:
    """The keys among `values`, which the dataclass `kind` takes. One that it does not describe has no meaning."""
    meanings, hints = arguments(kind), get_type_hints(kind)
    keys = []
    for name, value in flatten(values).items():
        if name != "_target_":
            others = ", ".join(f"`{word}`" for word in choices(hints.get(name)) if word != value)
            keys.append(Key(prefix + name, f"`{spelled(value)}`" + (others and f" ({others})"), meanings.get(name, "")))
    return keys


def file_values(name: str) -> tuple[dict[str, Any], list[Any]]:
    """The keys that conf/`name`.yaml sets itself, less Hydra's, and its defaults list."""
    values = yaml.safe_load((CONF / f"{name}.yaml").read_text("utf-8"))
    values.pop("hydra", None)
    return values, values.pop("defaults", [])


def command_keys(name: str, kind: type) -> list[Key]:
    """A command's own keys, and the groups that it lets one choose."""
    values, defaults = file_values(name)
    chosen = {key: value for one in defaults if isinstance(one, dict) for key, value in one.items() if key in GROUPS}
    return keys_of(kind, values | chosen)


def group_keys(group: str) -> dict[Key, list[str]]:
    """Each key of the group, and the options that have it. A preset counts as the option that it is made from."""
    owners: dict[Key, list[str]] = {}
    for option in options(group):
        if not preset_of(group, option):
            values = option_values(group, option)
            for key in keys_of(resolve_name(values["_target_"]), values, f"{group}."):
                owners.setdefault(key, []).append(option)
    names = [key.name for key in owners]
    return dict(sorted(owners.items(), key=lambda item: names.index(item[0].name)))


def preset_of(group: str, option: str) -> str | None:
    """The option that this one inherits from, if it adds no key to that."""
    own, defaults = file_values(f"{group}/{option}")
    parent = next((one for one in defaults if isinstance(one, str) and one != "_self_"), None)
    return parent if parent and own.keys() <= option_values(group, parent).keys() else None


def option_row(group: str, option: str) -> tuple[str, str]:
    """An option's name and what it is for. Of a preset, also what it sets."""
    comment = re.match(r"(?:# @package.*\n)?# (.+)", (CONF / group / f"{option}.yaml").read_text("utf-8"))
    meaning = comment[1] if comment else ""
    if meaning and (parent := preset_of(group, option)):
        own, defaults = file_values(f"{group}/{option}")
        for entry in defaults:
            if isinstance(entry, dict):  # as in `override /task@_global_.task: next_step`
                own |= {re.split("[/@]", key)[1]: value for key, value in entry.items()}
        settings = " ".join(f"{key}={spelled(value)}" for key, value in own.items() if key != "_target_")
        meaning += f" A preset of `{parent}`: `{settings}`."
    return f"`{option}`" + ", the default" * (option == default_option(group)), meaning


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """In Markdown, with each page of the manual that a cell names as a link."""
    lines = [list(header), *map(list, rows)]
    head, *body = ("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
    text = "\n".join([head, "|---" * len(lines[0]) + "|", *body])
    return re.sub(r"docs/([\w-]+\.md(?:#[\w-]+)?)", _link, text)


def _link(found: re.Match[str]) -> str:
    return f"[{found[1].partition('#')[0]}]({found[1]})"


def key_table(keys: Iterable[Key]) -> str:
    """Of keys that do not depend on an option."""
    return table(["Key", "Default", "Meaning"], ([f"`{key.name}`", key.default, key.meaning] for key in keys))


def some_of(chosen: list[str], every: list[str]) -> str:
    """Name the `chosen` options, or the others if those are much fewer."""
    others = [option for option in every if option not in chosen]
    if not others:
        return "all"
    return f"all but {', '.join(others)}" if 2 * len(others) < len(chosen) else ", ".join(chosen)


def group_tables(group: str) -> Iterator[str]:
    """The group's options, and their keys."""
    yield table([f"`{group}=`", "Meaning"], (option_row(group, option) for option in options(group)))
    owners, every = group_keys(group), [option for option in options(group) if not preset_of(group, option)]
    if all(of == every for of in owners.values()):
        yield key_table(owners)
        return
    rows = ([f"`{key.name}`", some_of(of, every), key.default, key.meaning] for key, of in owners.items())
    yield table(["Key", "Of", "Default", "Meaning"], rows)


def parts() -> Iterator[str]:
    """The page's headings, paragraphs and tables."""
    shared, train = file_values("command")[0], file_values("train")[0]
    tracking = keys_of(SETTINGS["tracking"], shared.pop("tracking"), "tracking.")
    yield from (OPENING, "## Every command", key_table(keys_of(RunKeys, shared) + tracking))
    kinds = SETTINGS | {"search": SearchSettings}
    sections = {name: (kind, train.pop(name)) for name, kind in kinds.items() if name in train}
    sections["hydra.sweeper"] = SweeperKeys, option_values("hydra/sweeper", "seqexp")
    yield from ("## train", key_table(keys_of(RunKeys, train)))
    for group in GROUPS:
        yield from (f"### {group}", *group_tables(group))
    for name, (kind, values) in sections.items():
        summary = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0]
        yield from (f"### {name}", summary, key_table(keys_of(kind, values, f"{name}.")))
    for name, kind in COMMANDS.items():
        yield from (f"## {name}", key_table(command_keys(name, kind)))


def page() -> str:
    """The text of docs/keys.md."""
    return "\n\n".join(parts()) + "\n"


def undescribed(text: str) -> list[str]:
    """The keys and options whose row in the page has no meaning."""
    return re.findall(r"^\| `(.+?)`.*\|  \|$", text, re.MULTILINE)


def main() -> None:
    text = page()
    PAGE.write_text(text, "utf-8")
    if lacking := undescribed(text):
        sys.exit(f"Describe these, under Args: in their class or in their YAML file's first line: {', '.join(lacking)}")


if __name__ == "__main__":
    main()
