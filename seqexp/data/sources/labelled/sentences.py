"""A labelled text as a sequence. Each step holds a token's id, and then the ids of its spelling."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.spelling import folded, spelling, split_words
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.vocabulary.words import UNKNOWN
from seqexp.errors import UserError


@dataclass(slots=True, kw_only=True)
class Sentence(Sequence):
    """One text, of any length.

    Args:
        tokens: Each step's token, as it was written.
        text: The whole of it.
        cells: The user's row that it came from, by column. Predictions are given back with them.
        place: Its file and line, for a message.
    """

    tokens: list[str]
    text: str = ""
    cells: dict[str, str | None] = field(default_factory=dict)
    place: str = ""


@dataclass(slots=True, kw_only=True)
class Tagged(Sentence):
    """A sentence whose `words` are given, with their `tags` or none. `word_ends` has the last step of each word."""

    words: list[str]
    tags: list[str]
    word_ends: np.ndarray


def as_sentence(sequence: Sequence, task: str = "classification") -> Sentence:
    """Refuse the bare token ids of a source that is not for labelled text."""
    if not isinstance(sequence, Sentence):
        raise UserError(
            f"task={task} needs labels, and this text has none. Name their column with data.target, or use "
            "task=next_token."
        )
    return sequence


def as_tagged(sequence: Sequence) -> Tagged:
    """Refuse anything but the words of a CoNLL file."""
    if not isinstance(sequence, Tagged):
        raise UserError("task=tagging needs a tag for each word. Use data=conll, or task=auto.")
    return sequence


class Encoder:
    """Makes sequences with the ids of one `vocabulary`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._spellings: dict[str, list[int]] = {}

    def sentence(self, number: int, text: str, cells: dict[str, str | None], place: str = "") -> Sentence:
        """A text that has no token gets one, so that it has a prediction too."""
        tokens, values = self.steps(text)
        if not tokens:
            tokens, values = [""], self._values([self._nothing], [""])
        return Sentence(str(number), values, tokens=tokens, text=text, cells=cells, place=place)

    def steps(self, text: str) -> tuple[list[str], np.ndarray]:
        """A text's tokens, and their [T,5] ids."""
        if self.vocabulary.level == "word":
            tokens = self.words(text)
            return tokens, self._values(map(self._word_id, tokens), tokens)
        (ids,) = self.vocabulary.encode_texts([text])
        tokens = self.vocabulary.pieces(ids)
        return tokens, self._values(ids.tolist(), tokens)

    def tagged(self, number: int, words: list[str], tags: list[str], place: str = "") -> Tagged:
        """Every token of a word has the whole word's spelling, and its last token has the tag."""
        if self.vocabulary.level == "word":
            tokens, ids = words, [[self._word_id(word)] for word in words]
        else:
            spaced = [f" {word}" for word in words]
            ids = [own.tolist() or [self._nothing] for own in self.vocabulary.encode_texts(spaced)]
            tokens = self.vocabulary.pieces(index for own in ids for index in own)
        spelled = [word for word, own in zip(words, ids, strict=True) for _ in own]
        values = self._values((index for own in ids for index in own), spelled)
        ends = np.cumsum(list(map(len, ids)), dtype=int) - 1
        labels = None
        if tags:
            labels = np.full((len(values), 1), None)
            labels[ends, 0] = tags
        return Tagged(str(number), values, labels, tokens=tokens, place=place, words=words, tags=tags, word_ends=ends)

    def words(self, text: str) -> list[str]:
        """What stands between spaces is one word if the vocabulary has it, as U.S. may be. Else its marks come off."""
        words = []
        for chunk in unicodedata.normalize("NFC", text).split():
            is_known = chunk in self.vocabulary.ids or folded(chunk) in self.vocabulary.ids
            words += [chunk] if is_known else split_words(chunk)
        return words

    @property
    def _nothing(self) -> int:
        return self.vocabulary.edge or 0

    def _word_id(self, word: str) -> int:
        ids = self.vocabulary.ids
        return ids[word] if word in ids else ids.get(folded(word), ids[UNKNOWN])

    def _values(self, ids: Iterable[int], tokens: list[str]) -> np.ndarray:
        for token in set(tokens) - self._spellings.keys():
            self._spellings[token] = spelling(token.strip())
        rows = [[index, *self._spellings[token]] for index, token in zip(ids, tokens, strict=True)]
        return np.array(rows, np.int32)
