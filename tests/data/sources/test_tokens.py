import numpy as np
import pytest

from seqexp.data.encoding import Encoding
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.tokens import Tokens
from seqexp.data.vocabulary import learn
from seqexp.errors import UserError

RNG = np.random.default_rng(0)
ROWS = [RNG.integers(1, 21, RNG.integers(3, 13)).tolist() for _ in range(60)]
FLAT = RNG.integers(0, 50_000, 400)


def rows_of(dataset):
    found = [sequence for split in dataset.splits.values() for sequence in split]
    return [sequence.values.tolist() for sequence in sorted(found, key=lambda sequence: int(sequence.id))]


@pytest.mark.parametrize(("padding", "at_start"), [(0, False), (0, True), (-1, False), (21, False)])
def test_padding_is_no_token(tmp_path, padding, at_start):
    padded = [np.pad(row, (16 - len(row), 0)[:: 1 if at_start else -1], constant_values=padding) for row in ROWS]
    np.savez(tmp_path / "a.npz", X=padded, y=np.zeros(60, int))
    dataset = Tokens(train=str(tmp_path / "a.npz")).read("auto")
    assert (rows_of(dataset), dataset.decided, len(dataset.vocabulary)) == (ROWS, {"padding": padding}, 21)
    assert "data=tokens" in Npy(train=f"{tmp_path}/a.npz:X").read("auto").doubts[-1]


def test_a_token_that_ends_every_full_row_is_no_padding(tmp_path):
    rows = [[*row[:3], 30] for row in ROWS]
    np.save(tmp_path / "a.npy", rows)
    assert rows_of(Tokens(train=str(tmp_path / "a.npy")).read("auto")) == rows


def test_ragged_rows_need_no_padding(tmp_path):
    np.save(tmp_path / "a.npy", np.array(list(map(np.array, ROWS)), object))
    assert rows_of(Tokens(train=str(tmp_path / "a.npy")).read("auto")) == ROWS


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64", "npy"])
def test_flat_ids_are_one_sequence_whose_end_is_held_out(tmp_path, dtype):
    path = tmp_path / ("a.npy" if dtype == "npy" else "a.bin")
    np.save(path, FLAT) if dtype == "npy" else FLAT.astype(dtype).tofile(path)
    splits = Tokens(train=str(path)).read("auto").splits
    assert [split[0].values.tolist() for split in splits.values()] == [p.tolist() for p in np.split(FLAT, [360, 380])]


def test_ids_with_their_tokenizer_are_documents_of_text(tmp_path):
    made = learn(["the cat sat"] * 3, "bpe", documents=True)
    (tmp_path / "tokenizer.json").write_text(made.definition)
    np.array([made.edge, *made.encode_texts(["the cat"])[0]] * 40, np.uint16).tofile(tmp_path / "a.bin")
    dataset = Tokens(train=str(tmp_path / "a.bin"), tokenizer=str(tmp_path)).read("auto")
    assert dataset.vocabulary.decode(dataset.train[0].values[:6]) == "\nthe cat\nthe cat"


@pytest.mark.parametrize(
    ("content", "keys", "named"),
    [(FLAT / 2, {}, "data=npy"), ([3, 4, -1] * 9, {}, "token 2"), ([3, 9] * 9, {"max_vocabulary": 9}, "token 1")],
)
def test_what_is_no_id_is_refused(tmp_path, content, keys, named):
    np.save(tmp_path / "a.npy", content)
    with pytest.raises(UserError, match=named):
        Tokens(train=str(tmp_path / "a.npy"), **keys).read("auto")


@pytest.mark.parametrize(("keys", "line"), [({}, "3 1 2"), ({"tokenizer": "tokenizer.json"}, "the cat")])
def test_a_run_on_ids_reads_new_text_too(tmp_path, monkeypatch, keys, line):
    monkeypatch.chdir(tmp_path)
    made = learn(["the cat sat"] * 3, "bpe", documents=True)
    (tmp_path / "tokenizer.json").write_text(made.definition)
    np.array([made.edge, 1, 2, 9] * 40, np.uint16).tofile("a.bin")
    (tmp_path / "new.txt").write_text(line)
    source = Tokens(train="a.bin", **keys)
    encoding = Encoding(task="next_token", predicts="tokens", vocabulary=source.read("auto").vocabulary)
    for (sequence,) in (source.read_input("new.txt", encoding), source.read_split("new.txt", encoding)):
        assert encoding.vocabulary.decode(sequence.values).strip() == line


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64"])
def test_the_width_of_four_different_ids_is_found(tmp_path, dtype):
    (FLAT % 4).astype(dtype).tofile(tmp_path / "a.bin")
    (sequence,) = Tokens(train=str(tmp_path / "a.bin"), valid_share=0, test_share=0).read("auto").train
    assert sequence.values.tolist() == (FLAT % 4).tolist()
