"""Sub-words, through Hugging Face's `tokenizers`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from tokenizers import CompiledTokenizer, Tokenizer

from seqexp.base.plain_text import quoted
from seqexp.data.vocabulary.fixed import Closed, utf8
from seqexp.data.vocabulary.words import Level
from seqexp.errors import UserError

END_OF_TEXT = "<|endoftext|>"
_SEPARATORS = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_PROBE = "One  Café,\tnaïve .\n\n 早上 ２🙂𓀀 x\n"
"""A tokenizer that drops capitals, accents, white space or rare characters does not give this back."""


@dataclass(frozen=True)
class Subwords(Closed):
    """A BPE that was learned here, or any tokenizer that was given. `tokens` are spelled as it spells them.

    Attributes:
        definition: The text of its `tokenizer.json`.
    """

    definition: str = field(default="", repr=False)

    @classmethod
    def load(cls, name: str, key: str = "data.tokenizer") -> Subwords:
        """From a `tokenizer.json`, a folder that holds one, or a model's name on the hub. `key` named it."""
        path = os.path.expanduser(name)
        try:
            if not is_path(name):
                tokenizer = Tokenizer.from_pretrained(name)
            else:
                tokenizer = Tokenizer.from_file(os.path.join(path, "tokenizer.json") if os.path.isdir(path) else path)
            return cls.of(tokenizer, "subword", documents=False)
        except Exception as error:  # the hub's client raises those of its HTTP library too
            reason = str(error).strip().partition("\n")[0][:200]
            raise UserError(
                f"{key}: cannot load a tokenizer from {quoted(name)} ({reason}). "
                "Name a tokenizer.json, or a model on the Hugging Face hub that has one."
            ) from None

    @classmethod
    def of(cls, tokenizer: Tokenizer, level: Level, documents: bool) -> Subwords:
        """Its own end-of-text token separates `documents`. One is added if it has none."""
        tokenizer.padding = tokenizer.truncation = None
        if json.loads(tokenizer.to_str())["model"].get("dropout"):  # it would give other tokens at each reading
            definition = json.loads(tokenizer.to_str())
            definition["model"]["dropout"] = None
            tokenizer = Tokenizer.from_str(json.dumps(definition))
        ids = tokenizer.compile().get_vocab()
        separator = next((token for token in _SEPARATORS if token in ids), END_OF_TEXT) if documents else None
        if separator and separator not in ids:
            tokenizer.add_special_tokens([separator])
            ids = tokenizer.compile().get_vocab()
        by_id = {index: token for token, index in ids.items()}
        tokens = tuple(by_id.get(index, f"<unused {index}>") for index in range(max(by_id) + 1))
        return cls(tokens, level, separator, tokenizer.to_str())

    def for_documents(self) -> Subwords:
        """The same tokenizer, with a separator."""
        return self.of(Tokenizer.from_str(self.definition), self.level, documents=True)

    @cached_property
    def tokenizer(self) -> CompiledTokenizer:
        """What encodes and decodes."""
        return Tokenizer.from_str(self.definition).compile()

    @cached_property
    def end_of_sentence(self) -> int | None:
        """Or else the end of a text, where the tokenizer drops line ends."""
        (ids,) = self.encode_texts(["\n"])
        if len(ids) and self.tokenizer.decode(ids[-1:].tolist()) == "\n":
            return int(ids[-1])
        return next((self.ids[token] for token in _SEPARATORS if token in self.ids), None)

    @cached_property
    def unknown(self) -> int | None:
        model = json.loads(self.definition)["model"]
        return self.ids.get(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")

    @cached_property
    def byte_lengths(self) -> np.ndarray | None:
        (probe,) = self.encode_texts([_PROBE])
        if self.tokenizer.decode(probe.tolist()) != _PROBE:
            return None
        if json.loads(self.definition)["model"].get("byte_level"):  # a letter of a token stands for a byte
            lengths = np.array(list(map(len, self.tokens)), np.float32)
        else:
            spelled = (re.sub("^<0x..>$|▁", " ", token) for token in self.tokens)
            lengths = np.array([len(token.encode()) for token in spelled], np.float32)
        for index, added in self.tokenizer.added_tokens.items():
            lengths[index] = 1 if added.special else len(added.content.encode())
        added_spaces = lengths[probe].sum() - len(_PROBE.encode())  # SentencePiece puts one before a text
        if added_spaces not in (0, 1):
            return None
        if self.separator:
            lengths[self.ids[self.separator]] = 1 - added_spaces
        if self.unknown is not None and self.tokens[self.unknown] != self.separator:
            lengths[self.unknown] = np.nan
        return lengths

    def tokenize(self, text: str) -> list[str]:
        return [self.tokens[index] for index in self.encode_texts([text])[0]]

    def encode_texts(self, texts: list[str]) -> list[np.ndarray]:
        """In parallel. A text that spells a special token stays text."""
        for text in texts:
            if not text.isascii():
                utf8(text)
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
        return [np.from_dlpack(encoding.ids_dlpack).astype(np.int32) for encoding in encodings]

    def names(self, ids: Iterable[int]) -> list[str]:
        """A token's text, or its own spelling where it holds a part of a character."""
        texts = ((index, self.tokenizer.decode([int(index)], skip_special_tokens=False)) for index in ids)
        return [text if text and "\ufffd" not in text else self.tokens[index] for index, text in texts]

    def pieces(self, ids: Iterable[int]) -> list[str]:
        pieces = []
        stream = self.tokenizer.decode_stream()
        ends = {self.edge, self.end_of_sentence} & self.tokenizer.added_tokens.keys()
        for index in map(int, ids):
            if index in ends:
                stream = self.tokenizer.decode_stream()
            pieces.append("\n" if index in ends else stream.step(index) or "")
        return pieces


def anchored(name: str | None) -> dict[str, str]:
    """`data.tokenizer` as an absolute path, if it names a file."""
    return {"tokenizer": os.path.abspath(os.path.expanduser(name))} if name and is_path(name) else {}


def is_path(name: str) -> bool:
    """Whether a tokenizer's name is that of a file or a folder, and so is never sent to the hub."""
    return os.path.exists(name) or name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
