"""Cells, the scan, heads and the model. It knows no files or configs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqexp.nn.cell import Cell, Product, State, Step, Weight

__all__ = ["Cell", "Product", "State", "Step", "Weight"]

_HOMES = dict.fromkeys(["Cell", "Product", "State", "Step", "Weight"], "cell")


def __getattr__(name: str) -> Any:
    # Lazy, so that a config can be checked against `seqexp.nn.settings` without importing TensorFlow.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
