"""The built-in cells. Stored runs name them by this package."""

from seqexp.nn.cells.attention import Attention
from seqexp.nn.cells.classic import GRU, LSTM, DynamicGRUV2Cell
from seqexp.nn.cells.gated_delta import GatedDelta
from seqexp.nn.cells.gla import GLA
from seqexp.nn.cells.layer_norm_lstm import LayerNormLSTM
from seqexp.nn.cells.lru import LRU
from seqexp.nn.cells.mamba2 import Mamba2
from seqexp.nn.cells.min_gru import MinGRU
from seqexp.nn.cells.mlstm import MLSTM
from seqexp.nn.cells.mogrifier import Mogrifier
from seqexp.nn.cells.rg_lru import RGLRU
from seqexp.nn.cells.slstm import SLSTM

__all__ = [
    "GLA",
    "GRU",
    "LRU",
    "LSTM",
    "MLSTM",
    "RGLRU",
    "SLSTM",
    "Attention",
    "DynamicGRUV2Cell",
    "GatedDelta",
    "LayerNormLSTM",
    "Mamba2",
    "MinGRU",
    "Mogrifier",
]
