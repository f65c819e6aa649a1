"""`data=text`: the user's own text, as words or characters."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from seqexp.base.bounds import Count, Fraction
from seqexp.base.messages import log
from seqexp.data.dataset import SPLITS, Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.source import Source
from seqexp.data.sources.files import existing_file, read_text
from seqexp.data.splits import held_out_fractions, in_time, named_splits
from seqexp.data.vocabulary import Vocabulary, tokenize
from seqexp.errors import UserError


@dataclass(slots=True, kw_only=True)
class Line(Sequence):
    """A text that stands alone, between two end-of-sentence tokens. `tokens` has each one as it was written."""

    tokens: list[str]

    @classmethod
    def of(cls, number: int, text: str, vocabulary: Vocabulary) -> Line:
        """Encode a user's text for a trained model."""
        edge = [] if vocabulary.edge is None else [vocabulary.tokens[vocabulary.edge]]
        tokens = [*edge, *vocabulary.tokenize(text), *edge]
        return cls(str(number), vocabulary.encode_input(tokens), tokens=tokens)


@dataclass(frozen=True, kw_only=True)
class Text(Source):
    """Reads text files as words or characters. Each split is one long sequence.

    Args:
        level: `word` splits at white space, with `<eos>` for each newline. `char` takes every character.
        min_count: A rarer token is `<unk>`.
        max_vocabulary: Keep the commonest so many tokens, `<unk>` and the end of a sentence included.
        encoding: The file's encoding, as any codec of Python's. null detects it.
    """

    level: Literal["word", "char"] = "word"
    min_count: Count = 1
    max_vocabulary: Annotated[int, Ge(3)] | None = None
    encoding: str | None = None
    valid_share: Fraction = 0.05
    test_share: Fraction = 0.05

    def read(self, task: str) -> Dataset:
        """Read the splits, and build the vocabulary from the training text."""
        return self._read(None)

    def read_again(self, task: str, encoding: Encoding) -> Dataset:
        """Read the splits with the run's vocabulary, if that is of the same level."""
        stored = encoding.vocabulary
        return self._read(stored if stored and stored.level == self.level else None)

    def _read(self, vocabulary: Vocabulary | None) -> Dataset:
        notes: list[str] = []
        texts = self.texts(notes)
        tokens = {name: self._tokens(text, f"data.{name}") for name, text in texts.items()}
        whole = tokens["train"]
        spans = in_time(np.array([0]), np.array([len(whole)]), held_out_fractions(self, tokens), unit="tokens")
        tokens |= {name: whole[begins[0] : ends[0]] for name, (begins, ends) in spans.items()}
        vocabulary = vocabulary or Vocabulary.build(tokens["train"], self.level, self.min_count, self.max_vocabulary)
        unknown = {
            name: float(np.mean([token not in vocabulary.ids for token in tokens[name]]))
            for name in SPLITS
            if name in tokens
        }
        notes += [_unknown_note(fraction, name) for name, fraction in unknown.items() if fraction]
        facts = {"vocabulary": len(vocabulary), "unknown_share": unknown}
        splits: dict[str, Any] = {name: [Sequence(name, vocabulary.encode(split))] for name, split in tokens.items()}
        warnings = [_json_warning(f"data.{name}") for name, text in texts.items() if _is_json(text)]
        return Dataset(**splits, vocabulary=vocabulary, notes=notes, warnings=warnings, facts=facts)

    def texts(self, notes: list[str]) -> dict[str, str]:
        """The text of each split that is given."""
        return {name: self._text(path, f"data.{name}", notes) for name, path in named_splits(self).items()}

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read a file as one sequence of the run's token ids."""
        assert encoding.vocabulary
        notes: list[str] = []
        tokens = self._tokens(self._new_text(path, "data.test", notes), path)
        if fraction := float(np.mean([token not in encoding.vocabulary.ids for token in tokens])):
            notes.append(_unknown_note(fraction, path))
        for note in notes:
            log.info(note)
        return [Sequence("test", encoding.vocabulary.encode(tokens))]

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Each line that is not empty is a sequence, and its id is its number."""
        assert encoding.vocabulary
        notes: list[str] = []
        lines = self._new_text(path, "input", notes).removesuffix("\n").split("\n")
        kept = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        if len(kept) < len(lines):
            notes.append(f"Skipped {len(lines) - len(kept):,} empty lines of {path}.")
        for note in notes:
            log.info(note)
        return [Line.of(number, line, encoding.vocabulary) for number, line in kept]

    def _new_text(self, path: str, key: str, notes: list[str]) -> str:
        text = self._text(path, key, notes)
        if _is_json(text):
            log.warning(_json_warning(path))
        return text

    def _text(self, path: str | None, key: str, notes: list[str]) -> str:
        text = read_text(existing_file(path, key), self.encoding, notes)
        if not text.strip():
            raise UserError(f"{key}: {path} is empty but for white space. Name a file that holds text.")
        return text

    def _tokens(self, text: str, owner: str) -> list[str]:
        if self.level == "word":  # an editor may leave any number of line ends after the last sentence
            text = text.rstrip() + "\n"
        tokens = tokenize(text, self.level)
        if len(tokens) < 2:
            raise UserError(f"{owner} has a single token, and so no target. Give a longer text.")
        return tokens


def _is_json(text: str) -> bool:
    """Whether it begins as an object or a list of texts does, or with lines that each hold a list."""
    head = text[:1_000_000].lstrip()
    if re.match(r'(\[\s*)*(\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*,\s*")', head):
        return True
    try:  # as for lines of token ids
        return all(isinstance(json.loads(line), list) for line in head.split("\n", 2)[:2] if line) and bool(head)
    except (ValueError, RecursionError):
        return False


def _json_warning(owner: str) -> str:
    return (
        f"{owner} is JSON, whose braces, keys and escapes are read as text. Write the texts alone to a file, one a "
        "line. If its lines are rows of numbers, use data=table."
    )


def _unknown_note(fraction: float, owner: str) -> str:
    return f"{fraction:.2%} of the tokens of {owner} are not in the vocabulary, and are read as <unk>."
