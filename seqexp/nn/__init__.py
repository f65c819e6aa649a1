"""Cells, the scan, heads and the model. It knows no files or configs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqexp.nn.cell import Cell, Product, State, Step, Weight
    from seqexp.nn.dynamic_gru_v2 import DynamicGRUV2

__all__ = ["Cell", "DynamicGRUV2", "Product", "State", "Step", "Weight"]

_HOMES = dict.fromkeys(["Cell", "Product", "State", "Step", "Weight"], "cell") | {"DynamicGRUV2": "dynamic_gru_v2"}


def __getattr__(name: str) -> Any:
    # Lazy, so that a config can be checked against `seqexp.nn.settings` without importing TensorFlow.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
