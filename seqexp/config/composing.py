"""Have Hydra compose a config, and turn it into plain values or into a short message."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqexp.base.messages import log
from seqexp.base.user_code.finding import find_modules_in
from seqexp.config.components import target_of, unknown_key
from seqexp.config.defaults import CONF, own_targets
from seqexp.config.environment import with_variable_names
from seqexp.config.implied_task import implied_overrides
from seqexp.config.invocation import Invocation
from seqexp.config.layer_cells import OPTIONS, with_cells
from seqexp.config.overrides import for_hydra
from seqexp.config.run_config import GROUPS, SECTIONS, RunKeys
from seqexp.config.text_keys import TextKeys
from seqexp.errors import UserError


def compose(name: str, overrides: Sequence[str], config_dir: str | None = None, keys: type = RunKeys) -> Invocation:
    """Compose from Python what the command `name`, whose keys `keys` declares, would get. It writes nothing."""
    import hydra

    folders = prepare_folders(config_dir)
    given = [*for_hydra(overrides, TextKeys(keys, folders[1:])), *_search_path(folders)]
    with hydra_errors(), _initialized(str(CONF)):
        config = hydra.compose(name, given, return_hydra_config=True)
        if implied := implied_overrides(_checked(config)):
            config = hydra.compose(name, [*given, *implied], return_hydra_config=True)
        return invocation_of(config, config.hydra, folders)


def with_implied(name: str, overrides: Sequence[str], folders: Sequence[str], path: str = str(CONF)) -> list[str]:
    """The `overrides` of the config `name` in the folder `path`, and those that they imply."""
    import hydra

    with hydra_errors(), _initialized(path):
        config = hydra.compose(name, [*overrides, *_search_path(folders)], return_hydra_config=True)
        return [*overrides, *implied_overrides(_checked(config))]


def _checked(config: Any) -> Any:
    """Refuse `data: ptb_sample` in a file, which puts the option's name in the place of its keys."""
    for group in GROUPS:
        if isinstance(config.get(group), str):
            target_of(config[group], group)
    return config


def _search_path(folders: Sequence[str]) -> list[str]:
    """The override that stands for --config-dir."""
    return [f"hydra.searchpath=[{json.dumps(f'file://{folder}', ensure_ascii=False)}]" for folder in folders[1:]]


@contextmanager
def _initialized(path: str) -> Iterator[None]:
    """The caller may be a Hydra application too, and gets its own Hydra back."""
    import hydra
    from hydra.core.global_hydra import GlobalHydra

    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(path, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def prepare_folders(config_dir: str | None) -> tuple[str, ...]:
    """The working folder and any --config-dir, in which the user's modules are found from now on."""
    folders = [os.getcwd()]
    if config_dir:
        folder = Path(config_dir).resolve()
        if not folder.is_dir():
            raise UserError(f"--config-dir {config_dir}: there is no such folder.")
        for builtin in CONF.rglob("*.yaml"):
            shadowed = folder / builtin.relative_to(CONF)
            if shadowed.exists() and not shadowed.samefile(builtin):
                log.warning(f"{shadowed} is ignored, for seqexp has a file of that name. Rename yours.")
        folders.append(str(folder))
    find_modules_in(folders, first=True)
    return tuple(folders)


def invocation_of(config: Any, hydra_config: Any, folders: tuple[str, ...], output: Path | None = None) -> Invocation:
    """`hydra_config` is the config's `hydra` section."""
    from omegaconf import OmegaConf

    keys = [key for key in config if key not in ("hydra", "search")]
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=True, throw_on_missing=True)
    chosen = hydra_config.runtime.choices
    choices = {group: option for group, option in chosen.items() if option and not group.startswith("hydra")}
    if "exp" in values and "exp" in choices:
        raise _no_package_line(f"exp/{choices['exp']}")
    overrides: Any = OmegaConf.to_container(hydra_config.overrides.task)
    _check_one_option(overrides)
    values = with_variable_names(config, values)
    with_cells(values, choices, overrides)
    own = tuple(override for override in overrides if OPTIONS not in override.partition("=")[0])
    return Invocation(values, choices, own, folders, output)


def _check_one_option(overrides: Sequence[str]) -> None:
    """Hydra would merge a list of options into the last of them."""
    for override in overrides:
        group, _, value = override.lstrip("+").partition("=")
        if group in GROUPS and value.startswith("["):
            mix = f" To mix layers, write model.cells={value}." if group == "cell" else ""
            raise UserError(
                f"{override}: a run has one {group}.{mix} To try each, write -m {group}={value.strip('[]')}."
            )


def from_own_file(invocation: Invocation, flags: dict[str, str]) -> Invocation:
    """With the `flags` that chose its config. A run's config.yaml gives the settings, and no place in its sweep."""
    invocation = replace(invocation, primary=tuple(f"{flag}={value}" for flag, value in flags.items()))
    values = invocation.values
    overridden = {override.partition("=")[0].lstrip("+") for override in invocation.overrides}
    if invocation.choices or not all(isinstance(values.get(section), dict) for section in ("tracking", "data")):
        return invocation  # it has a defaults list, so a person wrote it
    tracking = values["tracking"]
    if tracking.get("sweep"):
        tracking = tracking | {name: None for name in ("sweep", "name") if f"tracking.{name}" not in overridden}
    targets = {group: target_of(values[group], group) for group in GROUPS if group in values}
    choices = {
        group: own_targets(group).get(target, target.rpartition(".")[2].lower()) for group, target in targets.items()
    }
    with suppress(OSError, ValueError, LookupError, TypeError):
        choices |= json.loads(Path(flags["--config-path"], "run.json").read_bytes())["choices"]
    return replace(invocation, values=values | {"tracking": tracking}, choices=choices)


@contextmanager
def hydra_errors() -> Iterator[None]:
    """What Hydra raises as it reads a command line and config files is the user's mistake, and keeps its wording."""
    import yaml
    from hydra.errors import HydraException, OverrideParseException
    from omegaconf.errors import OmegaConfBaseException

    try:
        yield
    except UserError:
        raise
    except OverrideParseException as error:  # its text leaves out which override it was
        raise UserError(f"Cannot read {error.override}: {error}") from None
    except UnicodeDecodeError as error:
        raise UserError(f"A config file is not in UTF-8 ({error}). Save it as UTF-8.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        raise _with_the_cure(error) or UserError(str(error).strip()) from None


def _with_the_cure(error: Exception) -> UserError | None:
    """The mistakes for which Hydra names no cure, or a wrong one."""
    text = str(error)
    if found := re.match(r"In '(exp/.+?)': Could not override '\w+@exp\.", text):
        return _no_package_line(found[1])
    found = re.match(r"In 'exp/.+?': Could not (?:find|override) 'exp/(\w+)|Multiple values for (\w+)\.", text)
    if found and (group := found[1] or found[2]) in GROUPS and "+" not in text:
        return UserError(f"{text.splitlines()[0]}\nAn experiment's defaults choose with: - override /{group}: OPTION")
    found = re.match(r"Could not override '((\w+)\.\w+)'\.\nTo append to your config", text)
    if found and found[2] in SECTIONS:
        keys = getattr(error.__cause__, "parent_node", None) or ()
        return unknown_key(found[1], [f"{found[2]}.{key}" for key in keys if key != "_target_"])
    return None


def _no_package_line(name: str) -> UserError:
    return UserError(
        f"{name}.yaml sets no key of the run. Save it with no byte-order mark, and make its very first line: "
        "# @package _global_"
    )
