"""The interface of every vocabulary, and that of words or characters."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Literal

import numpy as np

Level = Literal["word", "char", "byte", "bpe", "subword", "id"]
"""`subword` is a tokenizer that was given, and `id` is token ids that came with none."""
UNKNOWN = "<unk>"
END_OF_SENTENCE = {"word": "<eos>", "char": "\n"}
END_OF_DOCUMENT = "<end of document>"
"""With its spaces, it can be no word of a text."""
_NUMBER = "N"
"""The Penn Treebank writes each number so. It is that corpus's only capital."""


def tokenize(text: str, level: Level) -> list[str]:
    """Characters, or words with `<eos>` for each newline. An accent is the same token however it was composed."""
    text = unicodedata.normalize("NFC", text)
    return list(text) if level == "char" else text.replace("\n", " <eos> ").split()


@dataclass(frozen=True)
class Vocabulary:
    """The tokens that a model knows, and how a text is cut into them. A run stores its fields.

    Attributes:
        tokens: A token's id is its place here.
        level: The kind of token. This class is for `word` and `char`, and each other kind has a subclass.
        separator: The token before and after each document, where a language model reads documents.
    """

    tokens: tuple[str, ...]
    level: Level
    separator: str | None = None

    @classmethod
    def build(
        cls, tokens: Iterable[str], level: Level, min_count: int = 1, limit: int | None = None, documents: bool = False
    ) -> Vocabulary:
        """The commonest tokens first. The unknown token and those that end things are always in, and count too."""
        counts = Counter(tokens)
        separator = END_OF_DOCUMENT if documents else None
        special = {token for token in (UNKNOWN, END_OF_SENTENCE[level], separator) if token}

        def rank(token: str) -> tuple[int, str]:
            return -counts[token], token

        common = sorted((token for token in counts.keys() - special if counts[token] >= min_count), key=rank)
        kept = common if limit is None else common[: limit - len(special)]
        return cls(tuple(sorted([*kept, *special], key=rank)), level, separator)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def unit(self) -> str:
        """What its tokens are called in a count of them."""
        return {"word": "words", "char": "characters", "byte": "bytes"}.get(self.level, "tokens")

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each token's id."""
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def end_of_sentence(self) -> int | None:
        """The id of the token that ends a line."""
        return self.ids[END_OF_SENTENCE[self.level]]

    @property
    def edge(self) -> int | None:
        """The id of the token before and after a text that stands alone, such as a prompt."""
        return self.ids[self.separator] if self.separator else self.end_of_sentence

    @property
    def unknown(self) -> int | None:
        """The id that stands for every token that it lacks. None if it can spell any text."""
        return self.ids[UNKNOWN]

    @cached_property
    def byte_lengths(self) -> np.ndarray | None:
        """[K]: the UTF-8 bytes of text in each token, or None if the tokens do not give the text back.

        A document's end counts as one byte, as a line's does. The unknown token has NaN.
        """
        if self.level != "char":
            return None
        special = {UNKNOWN: np.nan, END_OF_DOCUMENT: 1}
        return np.array([special.get(token, len(token.encode())) for token in self.tokens], np.float32)

    @cached_property
    def has_capitals(self) -> bool:
        """Whether the training text kept its capital letters."""
        return any(token != token.lower() for token in self.tokens if token != _NUMBER)

    def tokenize(self, text: str) -> list[str]:
        """Cut a text into tokens, known or not."""
        return tokenize(text, self.level)

    def encode(self, tokens: list[str]) -> np.ndarray:
        """Turn T tokens into [T] ids. One that is not known gets `<unk>`'s."""
        return np.fromiter(map(self.ids.get, tokens, repeat(self.unknown)), np.int32, len(tokens))

    def encode_input(self, tokens: list[str]) -> np.ndarray:
        """As `encode`, for what a user gives a trained model. It is lowercased where the vocabulary has no capitals."""
        if not self.has_capitals:
            tokens = [token if token in self.ids else token.lower() for token in tokens]
        return self.encode(tokens)

    def encode_texts(self, texts: list[str]) -> list[np.ndarray]:
        """The int32 ids of each text, with no token added at either end."""
        return [self.encode(self.tokenize(text)) for text in texts]

    def names(self, ids: Iterable[int]) -> list[str]:
        """A label for each id, as in a figure."""
        return [self.tokens[index] for index in ids]

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """What each id adds to a text. A character that spans several tokens comes with the last of them."""
        return ["\n" if name == END_OF_DOCUMENT else name for name in self.names(ids)]

    def decode(self, ids: Iterable[int], after: Iterable[int] = ()) -> str:
        """Turn ids back into text, which goes on `after` other ids. A document's end is a line's."""
        if self.level != "word":
            before = list(after)
            return "".join(self.pieces([*before, *ids])[len(before) :])
        text = " ".join(self.pieces(ids)).replace(END_OF_SENTENCE["word"], "\n")
        return "\n".join(line.strip() for line in text.split("\n"))
