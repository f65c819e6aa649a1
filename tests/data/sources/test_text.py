import unicodedata

import pytest

from seqexp.data.sources.ptb import PennTreebank
from seqexp.data.sources.text import Text
from seqexp.errors import UserError
from seqexp.tasks.language.task import NextToken

CLEAN = "le café est\n\nbon le thé\n"


def read(tmp_path, content, **keys):
    (tmp_path / "text").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Text(**{"train": str(tmp_path / "text"), "valid_share": 0, "test_share": 0} | keys).read("auto")


def tokens(dataset, split="train"):
    return [dataset.vocabulary.tokens[index] for index in dataset.splits[split][0].values]


def test_the_penn_treebank_has_its_published_sizes():
    dataset = PennTreebank().read("auto")
    task = NextToken().fitted(dataset)
    assert [len(task.steps(split[0], 0).truth) for split in dataset.splits.values()] == [929_588, 73_759, 82_429]
    assert len(dataset.vocabulary) == 10_000


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_a_text_gives_the_same_tokens_however_it_was_saved(tmp_path, saved):
    assert " ".join(tokens(read(tmp_path, saved))) == "le café est <eos> <eos> bon le thé <eos>"
    assert "".join(tokens(read(tmp_path, saved, level="char"))) == CLEAN


@pytest.mark.parametrize("text", ["?,?,?\n", "? ? ?\n?\t?\t?\n", "°±²,µ€\n", '<meta charset="cp1252"> café\n'])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, text):
    dataset = read(tmp_path, text, level="char")
    assert "".join(tokens(dataset)) == text
    assert not any("1252" in note for note in dataset.notes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32", "windows-1252"])
def test_the_encoding_that_was_detected_is_named(tmp_path, encoding):
    (note,) = read(tmp_path, CLEAN.encode(encoding)).notes
    assert f" {encoding}." in note.lower()
    assert "data.encoding" in note
    assert not read(tmp_path, CLEAN.encode(encoding), encoding=encoding).notes


def test_words_need_no_last_newline(tmp_path):
    assert tokens(read(tmp_path, "a b\nc")) == ["a", "b", "<eos>", "c", "<eos>"]


def test_a_word_that_training_never_saw_is_unknown_and_is_reported(tmp_path):
    (tmp_path / "test").write_text("a new b\n")
    dataset = read(tmp_path, "a b a\n", test=str(tmp_path / "test"))
    assert tokens(dataset, "test") == ["a", "<unk>", "b", "<eos>"]
    assert "new" not in dataset.vocabulary.tokens
    assert any("25.00%" in note for note in dataset.notes)


@pytest.mark.parametrize(("known", "warned"), [(8, True), (98, False)])
def test_many_unknown_words_bring_a_note_on_the_perplexity(tmp_path, known, warned):
    (tmp_path / "test").write_text("a " * known + "new\n")
    dataset = read(tmp_path, "a b a\n" * 40, test=str(tmp_path / "test"))
    assert any("perplexity" in note for note in dataset.notes) == warned


def test_the_end_of_the_text_is_held_out_and_stays_out_of_the_vocabulary(tmp_path):
    dataset = read(tmp_path, "a" * 16 + "abcc", level="char", valid_share=0.1, test_share=0.1)
    assert [tokens(dataset, name) for name in dataset.splits] == [["a"] * 16, ["a", "<unk>"], ["<unk>"] * 2]


@pytest.mark.parametrize(("keys", "kept"), [({"min_count": 2}, {"a", "b"}), ({"max_vocabulary": 3}, {"a"})])
def test_rare_words_can_be_left_out(tmp_path, keys, kept):
    assert set(read(tmp_path, "c b a b a a\n", **keys).vocabulary.tokens) == kept | {"<eos>", "<unk>"}


@pytest.mark.parametrize(
    ("content", "named"),
    [(b"", "data.train"), (" \n\n", "data.train"), (bytes(range(256)) * 9, "data.encoding"), ("one", "valid_share")],
)
def test_what_is_no_text_is_refused(tmp_path, content, named):
    with pytest.raises(UserError, match=named):
        read(tmp_path, content, valid_share=0.1)


def test_the_penn_treebank_takes_no_training_file(tmp_path):
    (tmp_path / "book.txt").write_text(CLEAN * 9)
    with pytest.raises(UserError, match="data=text"):
        PennTreebank(train=str(tmp_path / "book.txt")).read("auto")
