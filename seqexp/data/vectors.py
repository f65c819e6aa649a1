"""`model.vectors`: first values for a token's embedding, from a file of word vectors or from another model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.base.plain_text import quoted
from seqexp.data.sources.corpus.documents import Corpus, Document
from seqexp.data.spelling import folded
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.vocabulary.subwords import is_path
from seqexp.errors import UserError

_KEY = "model.vectors"
_WEIGHTS = "model.safetensors"
_EMBEDDING = re.compile(r"(^|\.)(word_embeddings|embed_tokens|embed_in|wte|shared|embeddings?)(\.weight)?$")
_FORMAT = "Give a GloVe or word2vec file as text: a word and its numbers on each line."


@dataclass(frozen=True)
class WordVectors:
    """A GloVe, word2vec or fastText file as text. It is streamed, for it may have several gigabytes."""

    name: str

    @cached_property
    def width(self) -> int:
        """The numbers of a vector."""
        for line in self._lines():
            _, *numbers = line.text.split()
            self._vector(line, numbers or [""])
            return len(numbers)
        raise UserError(f"{_KEY}: {self.name} holds no vector. {_FORMAT}")

    def words(self, count: int) -> list[str]:
        """The first so many, which in such files are the commonest."""
        return [word for word, _, _ in islice(self._entries(), count)]

    def rows(self, vocabulary: Vocabulary) -> np.ndarray:
        """[tokens, width]: each token's vector, or else that of its first other spelling, or else NaN."""
        rows = np.full((len(vocabulary), self.width), np.nan, np.float32)
        exact: set[int] = set()
        for word, numbers, line in self._entries():
            own, alike = vocabulary.ids.get(word), vocabulary.ids.get(folded(word))
            if own is not None and own not in exact:
                rows[own] = self._vector(line, numbers)
                exact.add(own)
            if alike is not None and np.isnan(rows[alike, 0]):
                rows[alike] = self._vector(line, numbers)
        return rows

    def _lines(self) -> Iterator[Document]:
        """Without empty lines, and word2vec's first, which has the counts of words and of numbers."""
        corpus = Corpus(self.name, _KEY, format="text")
        if self.name.endswith((".bin", ".bin.gz")):
            raise UserError(f"{_KEY}: {self.name} is a binary file. {_FORMAT}")
        blocks: Any = corpus.blocks(by_line=True)
        file = None
        with closing(blocks):
            for line in blocks:
                if file not in (None, line.file):
                    raise UserError(f"{_KEY}: {self.name} holds several files. Unpack it, and name one.")
                if line.text.strip():
                    if file or not re.fullmatch(r"\s*\d+\s+\d+\s*", line.text):
                        yield line
                    file = line.file

    def _entries(self) -> Iterator[tuple[str, list[str], Document]]:
        """A word may hold spaces, so the numbers are counted from the line's end."""
        width = self.width
        for line in self._lines():
            parts = line.text.replace("\t", " ").rstrip(" ").rsplit(" ", width)
            if "" in parts[1:]:  # several spaces in a row
                parts = line.text.rsplit(None, width)
            if len(parts) <= width:
                raise UserError(
                    f"{line.file}, line {line.line}: it has {len(parts) - 1} numbers, and the first vector has "
                    f"{width}. Correct the line, or copy the file again."
                )
            yield parts[0].strip(" "), parts[1:], line

    def _vector(self, line: Document, numbers: list[str]) -> np.ndarray:
        try:
            vector = np.array(numbers, np.float32)
            if np.isfinite(vector).all():
                return vector
        except ValueError:
            pass
        raise UserError(f"{line.file}, line {line.line}: {quoted(line.text)} is not a word and its vector. {_FORMAT}")


@dataclass(frozen=True)
class ModelVectors:
    """The embedding of a model on the Hugging Face hub, or in a folder. Its rows follow that model's tokenizer."""

    name: str

    @property
    def width(self) -> int:
        """The numbers of a vector."""
        return self._embedding.shape[1]

    def rows(self, vocabulary: Vocabulary) -> np.ndarray:
        """[tokens, width], with NaN for a token that was added to the tokenizer."""
        rows = np.full((len(vocabulary), self.width), np.nan, np.float32)
        rows[: len(self._embedding)] = self._embedding[: len(rows)]
        return rows

    @cached_property
    def _embedding(self) -> np.ndarray:
        try:
            from huggingface_hub import hf_hub_download
            from safetensors import safe_open
        except ImportError as error:
            raise UserError(
                f"{_KEY}={self.name} needs the hub extra ({error}). Install it with pip install huggingface_hub "
                "safetensors (in seqexp's checkout, pip install '.[hub]')."
            ) from None
        import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, in which many models are stored

        try:
            file = Path(self.name, _WEIGHTS) if is_path(self.name) else hf_hub_download(self.name, _WEIGHTS)
            with safe_open(file, "numpy") as weights:
                names = [name for name in weights.keys() if _EMBEDDING.search(name)]  # noqa: SIM118
                embedding = weights.get_tensor(names[0]).astype(np.float32) if names else np.zeros(0)
        except Exception as error:  # the hub's client raises those of its HTTP library too
            reason = str(error).strip().partition("\n")[0][:200]
            raise UserError(
                f"{_KEY}: cannot load {_WEIGHTS} from {quoted(self.name)} ({reason}). Name a model on the Hugging "
                "Face hub or a folder that has one, or a file of word vectors."
            ) from None
        if embedding.ndim != 2:
            raise UserError(f"{_KEY}: {quoted(self.name)} has no embedding of tokens. Name a model of text.")
        return embedding


def open_vectors(name: str) -> WordVectors | ModelVectors:
    """A file is one of word vectors, and so is a name with such a file's suffix, which is never sent to the hub."""
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        return ModelVectors(os.path.abspath(path))
    if is_path(path) or re.search(r"\.(txt|vec|bin|gz|zip|zst|bz2|xz|tsv)$", name):
        return WordVectors(os.path.abspath(path))
    return ModelVectors(name)
