"""Hydra takes a sweeper only from this package, and imports it whenever any Hydra program starts. So it holds no more
than the way to `seqexp.sweeps`."""

from __future__ import annotations

from typing import Any

from hydra.plugins.sweeper import Sweeper


class SeqexpSweeper(Sweeper):
    def __init__(self, **keys: Any) -> None:
        """seqexp reads and checks the keys, from the config."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra_context, self.task_function, self.config = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        """Given Hydra's context, with which to compose each trial, seqexp's task function runs the sweep."""
        assert self.hydra_context
        self.task_function(self.config, self.hydra_context)
