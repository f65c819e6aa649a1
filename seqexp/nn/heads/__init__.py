"""The built-in heads. Stored runs name them by this package."""

from seqexp.nn.heads.auto import Auto
from seqexp.nn.heads.classes import Classes, Labels
from seqexp.nn.heads.numbers import Point, Quantiles
from seqexp.nn.heads.tokens import Tokens

__all__ = ["Auto", "Classes", "Labels", "Point", "Quantiles", "Tokens"]
