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
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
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

This page lists every config key with its default. Other allowed values are in parentheses. Set keys with
[overrides](config.md). `describe` takes the same keys as `train`. `task=forecast` and each `+exp=` change some
defaults, so add `--cfg job` to see the values in use.
[Lanes and windows](carry.md) are batch rows and BPTT segments."""
FORWARDING = {"task": "auto", "head": "auto"}
"""These options only pass their keys on to the option that they choose, so the keys are described there."""
OWN_TABLE_KEYS = 4
"""Where at least this many keys belong to the same few options, they get a table to themselves."""


@dataclass(frozen=True)
class Key:
    """A row of the reference."""

    name: str
    default: str
    meaning: str
    choices: tuple[str, ...] = ()
    other_defaults: str = ""

    @property
    def values(self) -> str:
        """The cell with the default, the other choices, and any option's different default."""
        others = ", ".join(f"`{word}`" for word in self.choices if word != self.default)
        listed = f"`{self.default}` ({others})" if others else f"`{self.default}`"
        return listed + self.other_defaults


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
            keys.append(Key(prefix + name, spelled(value), meanings.get(name, ""), tuple(choices(hints.get(name)))))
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
    """Each key of the group, and the options that have it. Options that describe a key alike share its row."""
    variants: dict[tuple[str, str], dict[Key, list[str]]] = {}
    for option in described_options(group):
        values = option_values(group, option)
        for key in keys_of(resolve_name(values["_target_"]), values, f"{group}."):
            variants.setdefault((key.name, key.meaning), {}).setdefault(key, []).append(option)
    names = [name for name, _ in variants]
    rows = [merged(owners) for owners in variants.values()]
    return dict(sorted(rows, key=lambda row: names.index(row[0].name)))


def merged(owners: dict[Key, list[str]]) -> tuple[Key, list[str]]:
    """One row for keys that differ only in their defaults, with the most common default first; and their options."""
    usual, *others = sorted(owners, key=lambda key: -len(owners[key]))
    other_defaults = "".join(f"; `{key.default}` for {', '.join(owners[key])}" for key in others)
    every = sorted(option for some in owners.values() for option in some)
    return replace(usual, other_defaults=other_defaults), every


def described_options(group: str) -> list[str]:
    """The options that have keys of their own. A preset has those of the option that it is made from."""
    return [option for option in options(group) if not preset_of(group, option) and option != FORWARDING.get(group)]


def preset_of(group: str, option: str) -> str | None:
    """The option that this one inherits from, if it adds no key to that."""
    own, defaults = file_values(f"{group}/{option}")
    parent = next((one for one in defaults if isinstance(one, str) and one != "_self_"), None)
    return parent if parent and own.keys() <= option_values(group, parent).keys() else None


def option_row(group: str, option: str) -> tuple[str, str]:
    """An option's name and what it is for."""
    comment = re.match(r"(?:# @package.*\n)?# (.+)", (CONF / group / f"{option}.yaml").read_text("utf-8"))
    name = f"`{option}` (default)" if option == default_option(group) else f"`{option}`"
    return name, comment[1] if comment else ""


def preset_row(group: str, option: str) -> tuple[str, str, str]:
    """A preset's name, the overrides that it stands for, and what it is for."""
    own, defaults = file_values(f"{group}/{option}")
    for entry in defaults:
        if isinstance(entry, dict):  # as in `override /task@_global_.task: next_step`
            own |= {re.split("[/@]", key)[1]: value for key, value in entry.items()}
    settings = " ".join(f"{key}={spelled(value)}" for key, value in own.items() if key != "_target_")
    name, meaning = option_row(group, option)
    return name, f"`{preset_of(group, option)}`: `{settings}`", meaning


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
    return table(["Key", "Default", "Meaning"], ([f"`{key.name}`", key.values, key.meaning] for key in keys))


def some_of(chosen: Sequence[str], every: Sequence[str]) -> str:
    """Name the `chosen` options, or the others if those are much fewer."""
    others = [option for option in every if option not in chosen]
    if not others:
        return "all"
    return f"all but {', '.join(others)}" if 2 * len(others) < len(chosen) else ", ".join(chosen)


def group_tables(group: str) -> Iterator[str]:
    """The group's options, its presets, and its keys."""
    presets = [option for option in options(group) if preset_of(group, option)]
    plain = [option for option in options(group) if option not in presets]
    yield table([f"`{group}=`", "Meaning"], (option_row(group, option) for option in plain))
    if presets:
        yield table(["Preset", "Short for", "Meaning"], (preset_row(group, option) for option in presets))

    owners, every = group_keys(group), described_options(group)
    by_options: dict[str, list[Key]] = {}
    for key, some in owners.items():
        by_options.setdefault(some_of(some, every), []).append(key)
    own_tables = {
        some: keys for some, keys in by_options.items() if len(keys) >= OWN_TABLE_KEYS and some.split()[0] != "all"
    }
    shared = {key: some_of(some, every) for key, some in owners.items() if some_of(some, every) not in own_tables}
    rows = ([f"`{key.name}`", some, key.values, key.meaning] for key, some in shared.items())
    yield table(["Key", "For", "Default", "Meaning"], rows)
    for some, keys in own_tables.items():
        yield from (f"Further keys for {some}:", key_table(keys))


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
