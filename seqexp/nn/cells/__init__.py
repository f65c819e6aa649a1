"""The built-in cells. Stored runs name them by this package."""

from seqexp.nn.cells.classic import GRU, LSTM, DynamicGRUV2Cell
from seqexp.nn.cells.layer_norm_lstm import LayerNormLSTM
from seqexp.nn.cells.lru import LRU
from seqexp.nn.cells.min_gru import MinGRU
from seqexp.nn.cells.mogrifier import Mogrifier
from seqexp.nn.cells.slstm import SLSTM

__all__ = ["GRU", "LRU", "LSTM", "SLSTM", "DynamicGRUV2Cell", "LayerNormLSTM", "MinGRU", "Mogrifier"]
