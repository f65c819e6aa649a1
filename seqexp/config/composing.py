"""Have Hydra compose a config, and turn it into plain values or into a short message."""

from __future__ import annotations

import json
import os
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from seqexp.base.messages import log
from seqexp.config.components import find_modules_in, target_of, unknown_key
from seqexp.config.defaults import CONF, own_targets
from seqexp.config.environment import with_variable_names
from seqexp.config.implied_task import implied_overrides
from seqexp.config.invocation import Invocation
from seqexp.config.overrides import for_hydra
from seqexp.config.own_files import check_own_files
from seqexp.config.run_config import GROUPS, RunKeys
from seqexp.config.text_keys import TextKeys
from seqexp.errors import UserError

_EXTRAS = {"ray": "ray", "submitit": "slurm"}
"""By launcher."""


def compose(name: str, overrides: Sequence[str], config_dir: str | None = None, keys: type = RunKeys) -> Invocation:
    """Compose from Python what the command `name`, whose keys `keys` declares, would get. It writes nothing."""
    import hydra

    folders = prepare_folders(config_dir, overrides)
    given = [*for_hydra(overrides, TextKeys(keys, folders[1:])), *_search_path(folders)]
    with hydra_errors(), _own_hydra(str(CONF)):
        config = hydra.compose(name, given, return_hydra_config=True)
        if implied := implied_overrides(config):
            config = hydra.compose(name, [*given, *implied], return_hydra_config=True)
        return invocation_of(config, config.hydra, folders)


def with_implied(name: str, overrides: Sequence[str], folders: Sequence[str], path: str = str(CONF)) -> list[str]:
    """The `overrides` of the config `name` in the folder `path`, and those that they imply."""
    import hydra

    with hydra_errors(), _own_hydra(path):
        config = hydra.compose(name, [*overrides, *_search_path(folders)], return_hydra_config=True)
        return [*overrides, *implied_overrides(config)]


def _search_path(folders: Sequence[str]) -> list[str]:
    """The override that stands for --config-dir."""
    return [f"hydra.searchpath=[{json.dumps(f'file://{folder}', ensure_ascii=False)}]" for folder in folders[1:]]


@contextmanager
def _own_hydra(path: str) -> Iterator[None]:
    """The caller may be a Hydra application too, and gets its own Hydra back."""
    import hydra
    from hydra.core.global_hydra import GlobalHydra

    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(path, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def prepare_folders(config_dir: str | None, overrides: Sequence[str] = ()) -> tuple[str, ...]:
    """The working folder and any --config-dir, in which the user's modules are found from now on."""
    folders = [os.getcwd()]
    if config_dir:
        theirs = Path(config_dir).resolve()
        if not theirs.is_dir():
            raise UserError(f"--config-dir {config_dir}: there is no such folder.")
        for ours in CONF.rglob("*.yaml") if theirs != CONF.resolve() else ():
            if (hidden := theirs / ours.relative_to(CONF)).exists():
                log.warning(f"{hidden} is ignored, for seqexp has a file of that name. Rename yours.")
        check_own_files(theirs, overrides)
        folders.append(str(theirs))
    find_modules_in(folders, first=True)
    return tuple(folders)


def invocation_of(config: Any, own: Any, folders: tuple[str, ...], output: Path | None = None) -> Invocation:
    """`own` is the config's `hydra` section."""
    from omegaconf import OmegaConf

    keys = [key for key in config if key not in ("hydra", "search")]
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=True, throw_on_missing=True)
    if "exp" in values and (exp := own.runtime.choices.get("exp")):
        raise UserError(f"exp/{exp}.yaml sets no key of the run. Make its very first line: # @package _global_")
    choices = {
        group: choice for group, choice in own.runtime.choices.items() if choice and not group.startswith("hydra")
    }
    overrides: Any = OmegaConf.to_container(own.overrides.task)
    return Invocation(with_variable_names(config, values), choices, tuple(overrides), folders, output)


def from_own_file(invocation: Invocation, flags: dict[str, str]) -> Invocation:
    """With the `flags` that chose its config. A run's config.yaml gives the settings, and no place in its sweep."""
    invocation = replace(invocation, primary=tuple(f"{flag}={value}" for flag, value in flags.items()))
    values, typed = invocation.values, {one.partition("=")[0].lstrip("+") for one in invocation.overrides}
    if invocation.choices or not all(isinstance(values.get(section), dict) for section in ("tracking", "data")):
        return invocation  # it has a defaults list, so a person wrote it
    tracking = values["tracking"]
    if tracking.get("sweep"):
        tracking = tracking | {name: None for name in ("sweep", "name") if f"tracking.{name}" not in typed}
    targets = {group: target_of(values[group], group) for group in GROUPS if group in values}
    choices = {group: own_targets(group).get(one, one.rpartition(".")[2].lower()) for group, one in targets.items()}
    with suppress(OSError, ValueError, LookupError, TypeError):
        choices |= json.loads(Path(flags["--config-path"], "run.json").read_bytes())["choices"]
    return replace(invocation, values=values | {"tracking": tracking}, choices=choices)


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Hydra's, OmegaConf's and YAML's errors, as short mistakes of the user's."""
    import yaml
    from hydra.errors import HydraException, MissingConfigException, OverrideParseException
    from omegaconf.errors import OmegaConfBaseException

    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        plugin = option.partition("_")[0]
        if group == "hydra/launcher" and plugin in _EXTRAS and not find_spec(f"hydra_plugins.hydra_{plugin}_launcher"):
            cure = f"needs the extra `{_EXTRAS[plugin]}`: pip install hydra-{plugin}-launcher"
            raise UserError(f"hydra/launcher={option} {cure}") from None
        choose = f" Choose from {', '.join(error.options)}." if error.options else ""
        if not group.startswith("hydra") and not re.search("provider=(command-line|hydra.searchpath)", str(error)):
            choose += " For one of your own, name its folder with --config-dir."
        raise UserError(f"{group or 'config'}={option}: there is no such option.{choose}") from None
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read {error.override}. Write key=value, and quote an odd value: \"key='a b'\"."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        text = str(error).split("\nSee https")[0].split("Config search path")[0].strip()
        if found := re.search(r"Could not override '([^']+)'", text):
            if found[1] in ("exp", "search"):
                raise UserError(f"Write +{found[1]}=NAME, with the plus.") from None
            if node := getattr(error.__cause__, "parent_node", None):
                section = str(error.__cause__.full_key).rpartition(".")[0]  # type: ignore[union-attr]
                known = [f"{section}.{key}".lstrip(".") for key in node if key not in ("_target_", "hydra")]
                raise unknown_key(found[1], known) from None
        raise UserError(" ".join(text.split())) from None
    except UnicodeDecodeError as error:
        if not _raised_in_hydra(error):
            raise
        raise UserError(f"A config file is not in UTF-8 ({error.reason}). Save it as UTF-8.") from None
    except OSError as error:
        if not _raised_in_hydra(error):
            raise
        raise UserError(f"Cannot use {error.filename}: {error.strerror}. Choose another hydra.run.dir.") from None


def _raised_in_hydra(error: Exception) -> bool:
    return any("hydra" in Path(frame.filename).parts for frame in traceback.extract_tb(error.__traceback__)[-3:])
