"""The vocabularies that learn nothing from a text: bytes, and bare ids."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from seqexp.base.plain_text import quoted
from seqexp.data.vocabulary.words import Vocabulary
from seqexp.errors import UserError

_SEPARATOR = 0xFF
"""No UTF-8 text holds this byte."""


class Closed(Vocabulary):
    """A vocabulary that takes a text as it is, and refuses a token that is not its own."""

    @property
    def unknown(self) -> int | None:
        return None

    def encode(self, tokens: list[str]) -> np.ndarray:
        try:
            return np.array([self.ids[token] for token in tokens], np.int32)
        except KeyError as error:
            cure = f"Give ids from 0 to {len(self) - 1}." if self.level == "id" else "Give the text as one string."
            raise UserError(f"{quoted(error.args[0])} is not one of the run's tokens. {cure}") from None

    def encode_input(self, tokens: list[str]) -> np.ndarray:
        return self.encode(tokens)


class Bytes(Closed):
    """The 256 bytes of UTF-8. A byte's id is its value."""

    @classmethod
    def of(cls, documents: bool = False) -> Bytes:
        """With a separator if it is for `documents`."""
        tokens = tuple(chr(value) if value < 128 else f"<0x{value:02X}>" for value in range(256))
        return cls(tokens, "byte", tokens[_SEPARATOR] if documents else None)

    @property
    def end_of_sentence(self) -> int:
        return ord("\n")

    @cached_property
    def byte_lengths(self) -> np.ndarray:
        return np.ones(len(self), np.float32)

    def tokenize(self, text: str) -> list[str]:
        return self.names(utf8(text))

    def encode_texts(self, texts: list[str]) -> list[np.ndarray]:
        return [np.frombuffer(utf8(text), np.uint8).astype(np.int32) for text in texts]

    def pieces(self, ids: Iterable[int]) -> list[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return [decoder.decode(b"\n" if index == _SEPARATOR else bytes([index])) for index in ids]


class Ids(Closed):
    """Token ids that came without their tokenizer. As text, they are numbers with spaces between them."""

    @classmethod
    def of(cls, count: int) -> Ids:
        """The ids below `count`."""
        return cls(tuple(map(str, range(count))), "id")

    @property
    def end_of_sentence(self) -> None:
        return None

    def tokenize(self, text: str) -> list[str]:
        return text.split()

    def decode(self, ids: Iterable[int], after: Iterable[int] = ()) -> str:
        return " ".join(self.names(ids))


def utf8(text: str) -> bytes:
    """A user's text as bytes. Half of a surrogate pair has none."""
    try:
        return text.encode()
    except UnicodeError:
        raise UserError(f"{text[:60]!a} is not valid Unicode. Correct it.") from None
