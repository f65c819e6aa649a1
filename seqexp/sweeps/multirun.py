"""A command with -m, as Hydra read it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from seqexp.config.components import typed
from seqexp.config.composing import hydra_errors, invocation_of
from seqexp.config.run_config import Config
from seqexp.config.text_keys import TextKeys
from seqexp.sweeps.space import SearchSettings, Space


@dataclass(frozen=True, kw_only=True)
class Multirun:
    """All that a sweep needs from its command line."""

    name: str | None
    space: Space
    search: SearchSettings
    launcher: dict[str, Any]
    """Hydra's `hydra.launcher`."""
    compose: Callable[[Sequence[str]], Config]
    """The config of a single run with these overrides."""
    code_folders: tuple[str, ...]
    output: Path


def read_multirun(master: Any, loader: Any, overrides: Sequence[str], folders: tuple[str, ...]) -> Multirun:
    """`master` is the config without what varies, and `loader` is Hydra's."""

    def compose_trial(trial_overrides: Sequence[str]) -> Config:
        with hydra_errors():
            config = loader.load_sweep_config(master, list(trial_overrides))
            before = HydraConfig.instance().cfg
            HydraConfig.instance().set_config(config)  # for ${hydra:runtime.cwd} and its like
            try:
                invocation = invocation_of(config, config.hydra, folders)
            finally:
                HydraConfig.instance().cfg = before
        return Config(invocation.values, invocation.choices)

    def plain(node: Any) -> Any:
        return OmegaConf.to_container(node, resolve=True)

    search = typed(SearchSettings, plain(master.search), "search")
    own = [override for override in overrides if not re.match(r"[+~]*hydra[./]", override)]
    return Multirun(
        name=None if master.tracking.sweep is None else str(master.tracking.sweep),
        space=Space.read(own, search.space, loader, TextKeys(config_dirs=folders[1:])),
        search=search,
        launcher=plain(master.hydra.launcher),
        compose=compose_trial,
        code_folders=folders,
        output=Path(str(master.hydra.sweep.dir)).absolute(),
    )
