"""Sort a command line into Hydra's flags and its overrides, which may be typed in any order."""

from __future__ import annotations

import os
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass

from seqexp.base.passwords import redact


@dataclass(frozen=True)
class Arguments:
    """A command line, as far as seqexp must know it before Hydra does."""

    overrides: list[str]
    flags: list[str]
    """All that is no override."""
    multirun: bool
    config_dir: str | None
    primary: dict[str, str]
    """--config-path and --config-name, if they are given."""


def parse(arguments: Sequence[str]) -> Arguments:
    """Hydra checks the flags. It would count --config-path from seqexp's source, so that is made absolute."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-path", "-cp", type=lambda path: os.path.abspath(os.path.expanduser(path)))
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--cfg", "-c")  # or -c would be read as the start of those above
    known, rest = parser.parse_known_args(arguments)
    given = {f"--{name.replace('_', '-')}": value for name, value in vars(known).items() if value is not None}

    overrides = [word for word in rest if word.startswith("~") or ("=" in word and not word.startswith("-"))]
    flags = [redact(word) for word in rest if word not in overrides]  # Hydra prints a flag that it does not know
    return Arguments(
        overrides=overrides,
        flags=[*flags, *(f"{flag}={value}" for flag, value in given.items())],
        multirun="-m" in flags or "--multirun" in flags or "hydra.mode=MULTIRUN" in overrides,
        config_dir=known.config_dir,
        primary={flag: given[flag] for flag in ("--config-path", "--config-name") if flag in given},
    )
