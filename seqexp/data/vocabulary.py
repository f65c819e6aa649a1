"""Text to token ids, and back."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Literal

import numpy as np

Level = Literal["word", "char"]
UNKNOWN = "<unk>"
END_OF_SENTENCE = {"word": "<eos>", "char": "\n"}
_NUMBER = "N"
"""The Penn Treebank writes each number so. It is that corpus's only capital."""


def tokenize(text: str, level: Level) -> list[str]:
    """Characters, or words with `<eos>` for each newline. An accent is the same token however it was composed."""
    text = unicodedata.normalize("NFC", text)
    return list(text) if level == "char" else text.replace("\n", " <eos> ").split()


@dataclass(frozen=True)
class Vocabulary:
    """The words or characters that a model knows. A token's id is its place in `tokens`."""

    tokens: tuple[str, ...]
    level: Level

    @classmethod
    def build(cls, tokens: Iterable[str], level: Level, min_count: int = 1, limit: int | None = None) -> Vocabulary:
        """The commonest tokens first. The unknown and end-of-sentence tokens are always in, and count to `limit`."""
        counts = Counter(tokens)
        special = {UNKNOWN, END_OF_SENTENCE[level]}

        def rank(token: str) -> tuple[int, str]:
            return -counts[token], token

        common = sorted((token for token in counts.keys() - special if counts[token] >= min_count), key=rank)
        kept = common if limit is None else common[: limit - len(special)]
        return cls(tuple(sorted([*kept, *special], key=rank)), level)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each token's id."""
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def end_of_sentence(self) -> int:
        """The id of the token that ends a line."""
        return self.ids[END_OF_SENTENCE[self.level]]

    @property
    def unknown(self) -> int:
        """The id of `<unk>`."""
        return self.ids[UNKNOWN]

    @cached_property
    def has_capitals(self) -> bool:
        """Whether the training text kept its capital letters."""
        return any(token != token.lower() for token in self.tokens if token != _NUMBER)

    def encode(self, tokens: list[str]) -> np.ndarray:
        """Turn T tokens into [T] ids. One that is not known gets `<unk>`'s."""
        return np.fromiter(map(self.ids.get, tokens, repeat(self.unknown)), np.int32, len(tokens))

    def encode_input(self, tokens: list[str]) -> np.ndarray:
        """As `encode`, for what a user gives a trained model. It is lowercased where the vocabulary has no capitals."""
        if not self.has_capitals:
            tokens = [token if token in self.ids else token.lower() for token in tokens]
        return self.encode(tokens)

    def names(self, ids: Iterable[int]) -> list[str]:
        """The token of each id."""
        return [self.tokens[index] for index in ids]

    def decode(self, ids: Iterable[int]) -> str:
        """Turn ids back into text."""
        tokens = self.names(ids)
        if self.level == "char":
            return "".join(tokens)
        return "\n".join(line.strip() for line in " ".join(tokens).split(END_OF_SENTENCE["word"]))

    def unknown_fraction(self, tokens: list[str]) -> float:
        """The fraction of `tokens` that `encode` replaces."""
        return sum(token not in self.ids for token in tokens) / max(len(tokens), 1)
