"""`data=text`: the user's own text, as one plain file or a corpus of documents."""

from __future__ import annotations

import io
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Ge

from seqexp.base.bounds import Count, Fraction
from seqexp.base.messages import log
from seqexp.data.dataset import SPLITS, Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.limits import SMALL, check_fits
from seqexp.data.source import Source
from seqexp.data.sources.corpus import cache, held_out
from seqexp.data.sources.corpus.documents import Corpus, Format, unspaced_letters
from seqexp.data.sources.corpus.ids import Tokenized, read_ids, write_ids
from seqexp.data.sources.corpus.spool import Spool, Texts
from seqexp.data.splits import held_out_fractions, named_splits
from seqexp.data.vocabulary import Level, Subwords, Vocabulary, learn
from seqexp.data.vocabulary.subwords import anchored
from seqexp.errors import UserError

if TYPE_CHECKING:
    from seqexp.data.sources.labelled.texts import LabelledTexts

_BPE_SAMPLE = 1 << 24
"""A BPE is learned from so many bytes of the training split. Documents with more get one by default."""
_BYTES_A_LINE, _BYTES_A_CHARACTER = 1_000, 20
"""What new input takes in memory, with its tokens as they were written."""
_MOST_NOTES = 12
_MANY_UNKNOWN = 0.05


@dataclass(slots=True, kw_only=True)
class Line(Sequence):
    """A text that stands alone, between two of the vocabulary's edges. `tokens` has each one as it was written."""

    tokens: list[str]

    @classmethod
    def of(cls, number: int | str, text: str, vocabulary: Vocabulary) -> Line:
        """Encode a user's text for a trained model."""
        edge = [] if vocabulary.edge is None else [vocabulary.tokens[vocabulary.edge]]
        tokens = [*edge, *vocabulary.tokenize(text), *edge]
        ids = vocabulary.encode_input(tokens)
        return cls(str(number), ids, tokens=tokens if vocabulary.level in ("word", "char") else vocabulary.pieces(ids))


@dataclass(frozen=True, kw_only=True)
class Text(Source):
    """Reads text. One plain file is one long sequence. Among several, or in a table, each file or row is a document.

    Args:
        level: The token type. `word` splits at whitespace and turns newlines into `<eos>`. `auto` uses `bpe` for over
            16 MB of documents, `char` for text without spaces, and otherwise `word`.
        tokenizer: A `tokenizer.json` or Hugging Face model name, used instead of `data.level`.
        min_count: Rarer tokens become `<unk>`.
        max_vocabulary: Maximum vocabulary size, including special tokens. For `bpe`, null means one token per 1,000
            bytes of text, between 512 and 8,192.
        column: The table column that holds the text.
        target: Label columns for classification or regression, with one example per row. `data.level=auto` then means
            lowercased words, with punctuation split off. See docs/text-labels.md.
        format: The file format.
        separator: The CSV delimiter: one character, or `tab`. null detects it.
        encoding: The text encoding, as a Python codec name. null detects it.
        max_held_out: Approximate maximum size of a held-out split, in bytes.
    """

    level: Literal["auto", "word", "char", "byte", "bpe"] = "auto"
    tokenizer: str | None = None
    min_count: Count = 1
    max_vocabulary: Annotated[int, Ge(3)] | None = None
    column: str = "auto"
    target: str | list[str] | None = None
    format: Format = "auto"
    separator: str | None = None
    encoding: str | None = None
    valid_share: Fraction = 0.05
    test_share: Fraction = 0.05
    max_held_out: Count | None = 1_000_000

    def __post_init__(self) -> None:
        if self.separator not in (None, "tab") and (len(self.separator or "") != 1 or self.separator in '"\r\n '):
            raise UserError(f"data.separator={self.separator} cannot separate cells. Give one character, or tab.")

    def read(self, task: str) -> Dataset:
        """Read the splits, and learn the vocabulary from the training text."""
        return self._dataset(None) if self.target is None else self.labelled().read(None, {})

    def read_again(self, task: str, encoding: Encoding) -> Dataset:
        """Read the splits with the run's vocabulary, unless the keys ask for another kind."""
        if self.target is not None:
            return self.labelled().read(encoding, {})
        stored = encoding.vocabulary
        kinds = ["subword"] if self.tokenizer else [self.level]
        return self._dataset(stored if stored and (stored.level in ("subword", *kinds) or "auto" in kinds) else None)

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read a corpus whole, as the run's token ids."""
        if self.target is not None:
            return self.labelled().read_new(path, "data.test", encoding, needs_labels=True)
        tokenized = self._tokenized({"test": path}, {}, encoding.vocabulary)
        for note in _notes(tokenized, {"test": path}):
            log.info(note)
        return tokenized.splits["test"]

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Each line or row that is not empty is a sequence. Its id is its line, after its file if there are several."""
        if self.target is not None:
            return self.labelled().read_new(path, "input", encoding, needs_labels=False)
        assert encoding.vocabulary
        corpus = self.corpus(path, "input", [])
        rows, size = [], 0
        for count, row in enumerate(corpus.documents(by_line=True), 1):
            rows.append(row)
            size += _BYTES_A_LINE + _BYTES_A_CHARACTER * len(row.text)
            if size > SMALL and (not count % 1_000 or len(row.text) > 10_000):
                check_fits(size, f"Reading {path} as far as line {row.line:,}", "Divide it, or score it with evaluate.")
        for note in corpus.notes:
            log.info(note)
        is_one_file = rows[0].file == rows[-1].file
        ids = [row.line if is_one_file else f"{row.file}:{row.line}" for row in rows]
        return [Line.of(id, row.text, encoding.vocabulary) for id, row in zip(ids, rows, strict=True)]

    def anchors(self) -> dict[str, Any]:
        """A tokenizer's file is among the paths."""
        return super().anchors() | anchored(self.tokenizer)

    def corpus(self, place: str | None, key: str, notes: list[str]) -> Corpus:
        """The files that `key` names, to be read with these settings."""
        return Corpus(place, key, self.column, self.format, self.encoding, self.separator, notes=notes)

    def labelled(self) -> LabelledTexts:
        """The reader for `data.target`. It is imported only now, for it needs PyArrow."""
        from seqexp.data.sources.labelled.texts import LabelledTexts

        return LabelledTexts(self)

    def texts(self) -> dict[str, str]:
        """The splits that are plain texts in memory, in place of files."""
        return {}

    def _dataset(self, vocabulary: Vocabulary | None) -> Dataset:
        texts = self.texts()
        places = {name: place for name, place in named_splits(self).items() if name not in texts}
        tokenized = self._tokenized(places, texts, vocabulary)
        found = tokenized.record["splits"]
        facts = {
            "vocabulary": len(tokenized.vocabulary),
            "documents": {name: split["documents"] for name, split in found.items() if split["documents"]},
            "unknown_share": {name: split["unknown"] for name, split in found.items()},
        }
        splits: dict[str, Any] = tokenized.splits
        return Dataset(
            **splits,
            vocabulary=tokenized.vocabulary,
            notes=_notes(tokenized, {name: name for name in found}),
            facts=facts,
            decided={key: value for key, value in tokenized.record["decided"].items() if getattr(self, key) == "auto"},
            text_checksums={name: split["text_checksum"] for name, split in found.items() if split["text_checksum"]},
        )

    def _tokenized(
        self, places: dict[str, str | None], texts: dict[str, str], vocabulary: Vocabulary | None
    ) -> Tokenized:
        """From the cache if it is there. A large corpus is put there."""
        notes: list[str] = []
        corpora = {name: self.corpus(place, f"data.{name}", notes) for name, place in places.items()}
        stamps = [corpus.stamp() for corpus in corpora.values()]
        contents = {name: cache.contents(corpus.files) for name, corpus in corpora.items()}
        given = Subwords.load(self.tokenizer) if self.tokenizer and not vocabulary else None
        path = cache.path_of(self._key(contents, vocabulary, given))
        if not texts and (cached := read_ids(cache.mapped(path) or b"")):
            cached.record["notes"].append(f"The corpus's tokens were read from {path}.")
            return cached

        with ExitStack() as stack:
            spools = {name: Spool.of_text(text, f"{name}=") for name, text in texts.items()}
            column = self.column
            for name, corpus in corpora.items():
                spools[name], corpus.column = stack.enter_context(closing(Spool())), column
                spools[name].fill(corpus)
                column = corpus.column
            if stamps != [corpus.stamp() for corpus in corpora.values()]:
                raise UserError("The corpus changed while it was read. Start again once its files are written.")
            splits, used = self._splits(spools, vocabulary, given, notes)
            decided = {"column": column} if column != "auto" else {}
            decided |= {"level": used.level} if used.level != "subword" else {}
            added = {"notes": notes, "decided": decided}
            if texts or sum(spool.size for spool in spools.values()) < cache.SMALL:
                held = io.BytesIO()
                write_ids(held, splits, used, added)
                return _checked(read_ids(held.getvalue()))
            with cache.writing(path) as file:
                write_ids(file, splits, used, added)
        # A stored run comes back with what was decided, and with its vocabulary.
        cache.link(path, cache.path_of(replace(self, **decided)._key(contents, used, None)))  # type: ignore[arg-type]
        tokenized = _checked(read_ids(cache.mapped(path) or b""))
        tokenized.record["notes"].append(f"The corpus's tokens are kept in {path}, for the next run.")
        return tokenized

    def _key(self, contents: dict[str, str], vocabulary: Vocabulary | None, given: Vocabulary | None) -> list[Any]:
        """All that decides the ids."""
        reading = [contents, self.column, self.format, self.separator, self.encoding]
        splitting = [self.seed, self.valid_share, self.test_share, self.max_held_out]
        if vocabulary:
            return [*reading, *splitting, asdict(vocabulary)]
        return [*reading, *splitting, given and asdict(given), self.level, self.min_count, self.max_vocabulary]

    def _splits(
        self, spools: dict[str, Spool], vocabulary: Vocabulary | None, given: Subwords | None, notes: list[str]
    ) -> tuple[dict[str, Texts], Vocabulary]:
        """The text of every split, and the vocabulary that is given or else learned from `train`."""
        train = spools.get("train")
        fractions = held_out_fractions(self, spools) if train else {}
        splits = {name: spool.whole() for name, spool in spools.items()}
        has_documents = bool(train and not train.is_plain)
        if fractions and has_documents:
            splits |= held_out.of_documents(splits["train"], fractions, self.seed, self.max_held_out, notes)
        known = vocabulary or given
        level = known.level if known else self._level(splits["train"], 1 - sum(fractions.values()))
        for name, spool in spools.items():
            if level == "word" and spool.is_plain:
                spool.end_with_one_line_end()
                splits[name] = spool.whole()
        if fractions and not has_documents:
            splits |= held_out.of_plain_text(splits["train"], fractions, level, self.max_held_out)
        if given:
            vocabulary = given.for_documents() if has_documents else given
        elif not vocabulary:
            sample = splits["train"].sample(_BPE_SAMPLE if level == "bpe" else None)
            vocabulary = learn(sample, level, self.min_count, self.max_vocabulary, has_documents)
        return {name: splits[name] for name in SPLITS if name in splits}, vocabulary

    def _level(self, train: Texts, trained_fraction: float) -> Level:
        if self.level != "auto":
            return self.level
        if train.spool.is_plain:  # its end is yet to be held out
            start = train.spool.read(0, min(int(trained_fraction * train.size), 1 << 18)).decode("utf-8", "ignore")
            return "word" if has_spaces(start) else "char"
        if train.size > _BPE_SAMPLE:
            return "bpe"
        return "word" if has_spaces("\n".join(islice(train.sample(1 << 18), 10_000))) else "char"


def has_spaces(text: str) -> bool:
    """Whether white space divides a text into words, and not merely into lines or sentences."""
    words = text.split()
    letters = sum(map(len, words))
    if letters > len(words) * (4 if unspaced_letters(text) > letters / 3 else 24):
        return False
    lines = sum(1 for line in text.split("\n") if line.strip())
    return len(words) > 1.05 * lines


def _checked(tokenized: Tokenized | None) -> Tokenized:
    if tokenized is None:
        raise UserError(f"The corpus's tokens vanished from {cache.folder()} as they were written. Start again.")
    for name, split in tokenized.splits.items():
        if max(map(len, split)) < 2:
            raise UserError(f"data.{name} has a single token, and so no target. Give a longer text.")
    return tokenized


def _notes(tokenized: Tokenized, owners: dict[str, str]) -> list[str]:
    """Those of the reading, and the unknown tokens of each split, under the name of its owner."""
    unknown = {owners[name]: split["unknown"] for name, split in tokenized.record["splits"].items()}
    notes = tokenized.record["notes"]
    if len(notes) > _MOST_NOTES:  # each of many files may have one
        notes = [*notes[: _MOST_NOTES - 2], f"{len(notes) - _MOST_NOTES + 1:,} more remarks are not shown.", notes[-1]]
    notes = notes + [
        f"{fraction:.2%} of the tokens of {owner} are not in the vocabulary, and are read as <unk>."
        for owner, fraction in unknown.items()
        if fraction
    ]
    if max(unknown.values()) > _MANY_UNKNOWN:
        notes.append("With so many <unk>, the perplexity cannot be compared with that of a larger vocabulary.")
    return notes
