"""Whoever names a target or a horizon gets the forecaster's recipe. That rests on the keys, so composing decides it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from seqexp.config.layer_cells import option_overrides
from seqexp.config.text_keys import classes_of
from seqexp.data.sources.labelled.conll import Conll
from seqexp.data.sources.text import Text
from seqexp.data.sources.tokens import Tokens
from seqexp.tasks.auto import asks_for_forecast


def implied_overrides(config: Any) -> Sequence[str]:
    """The overrides with which to compose again what Hydra has composed as `config`. Most often there are none."""
    return (*option_overrides(config), *_task_overrides(config))


def _task_overrides(config: Any) -> Sequence[str]:
    if config.hydra.runtime.choices.get("task") != "auto" or config.get("resume") or config.get("rerun"):
        return ()
    if not asks_for_forecast(config.task, config.data):
        return ()
    source, head = (next(classes_of(group, [config[group]]), object) for group in ("data", "head"))
    if issubclass(source, Conll | Text | Tokens) or getattr(head, "predicts", "numbers") in ("classes", "labels"):
        return ()
    return ("task=forecast",)
