"""The model: inputs, blocks around a cell, and a head. It knows no files or configs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqexp.nn.block import Block, Layer, dense
from seqexp.nn.cell import Cell, Product, State, Step, Weight
from seqexp.nn.cells import GRU, LSTM
from seqexp.nn.chunked import linear_recurrence
from seqexp.nn.head import Head

if TYPE_CHECKING:
    from seqexp.nn.dynamic_gru_v2 import DynamicGRUV2

__all__ = [
    "GRU",
    "LSTM",
    "Block",
    "Cell",
    "DynamicGRUV2",
    "Head",
    "Layer",
    "Product",
    "State",
    "Step",
    "Weight",
    "dense",
    "linear_recurrence",
]


def __getattr__(name: str) -> Any:
    # The vendor's layer is a tf.Module, so defining it imports TensorFlow.
    if name != "DynamicGRUV2":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.dynamic_gru_v2").DynamicGRUV2
