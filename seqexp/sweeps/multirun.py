"""A command with -m, as Hydra read it."""

from __future__ import annotations

import pickle
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from seqexp.base.bounds import Count
from seqexp.config.components import typed
from seqexp.config.composing import hydra_errors, invocation_of
from seqexp.config.defaults import flatten
from seqexp.config.implied_task import implied_overrides
from seqexp.config.run_config import Config
from seqexp.config.text_keys import TextKeys
from seqexp.runs import migrate
from seqexp.sweeps.space import SearchSettings, Space


@dataclass(frozen=True, kw_only=True)
class Multirun:
    """All that a sweep needs from its command line."""

    name: str | None
    space: Space
    search: SearchSettings
    launcher: dict[str, Any]
    """Hydra's `hydra.launcher`."""
    max_batch_size: int | None
    """The most trials at once."""
    master: Any
    """Hydra's config, without what varies."""
    context: Any
    """Hydra's, with its loader and the callbacks."""
    code_folders: tuple[str, ...]
    output: Path

    def compose(self, overrides: Sequence[str]) -> tuple[Config, bytes]:
        """The config of a single run with these overrides, and the same as Hydra holds it, pickled."""
        with hydra_errors():
            config = self.context.config_loader.load_sweep_config(self.master, list(overrides))
            if implied := implied_overrides(config):
                config = self.context.config_loader.load_sweep_config(self.master, [*overrides, *implied])
            composed, before = pickle.dumps(config), HydraConfig.instance().cfg
            HydraConfig.instance().set_config(config)  # for ${hydra:runtime.cwd} and its like
            try:
                invocation = invocation_of(config, config.hydra, self.code_folders)
            finally:
                HydraConfig.instance().cfg = before
        if not invocation.choices:  # it has no defaults list, as a run's config.yaml
            return Config(*migrate.config_file(invocation.values, {})), composed
        return Config(invocation.values, invocation.choices), composed


@dataclass(frozen=True)
class SweeperKeys:
    """The keys that Hydra's own sweeper has too.

    Args:
        params: Values to sweep, by key. The command line takes precedence.
        max_batch_size: Maximum number of concurrent trials. See docs/launchers.md.
    """

    params: dict[str, Any] | None = None
    max_batch_size: Count | None = None


def read_multirun(master: Any, context: Any, overrides: Sequence[str], folders: tuple[str, ...]) -> Multirun:
    """`master` is the config without what varies, and `context` is Hydra's."""

    def plain(node: Any) -> Any:
        return OmegaConf.to_container(node, resolve=True)

    search = typed(SearchSettings, plain(master.search), "search")
    keys = typed(
        SweeperKeys, {k: v for k, v in plain(master.hydra.sweeper).items() if k != "_target_"}, "hydra.sweeper"
    )
    # Among the params, as in Hydra's own sweeper, a list is one value.
    from_file = flatten(search.space or {}) | {key: [value] for key, value in flatten(keys.params or {}).items()}
    own = [override for override in overrides if not re.match(r"[+~]*hydra[./]", override)]
    return Multirun(
        name=None if master.tracking.sweep is None else str(master.tracking.sweep),
        space=Space.read(own, from_file, context.config_loader, TextKeys(config_dirs=folders[1:])),
        search=search,
        launcher=plain(master.hydra.launcher),
        max_batch_size=keys.max_batch_size,
        master=master,
        context=context,
        code_folders=folders,
        output=Path(str(master.hydra.sweep.dir)).absolute(),
    )
