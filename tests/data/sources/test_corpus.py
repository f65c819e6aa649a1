import bz2
import csv
import gzip
import io
import json
import lzma
import stat
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from seqexp.data.carry import Stateful
from seqexp.data.sources.corpus import cache, files, ids, spool
from seqexp.data.sources.text import Text
from seqexp.errors import UserError
from seqexp.tasks.language.task import NextToken

TEXTS = [f'the café sold {number} cakes, "fresh";\nand closed' for number in range(40)]
LINES = "".join(json.dumps({"id": f"d{number}", "text": text}) + "\n" for number, text in enumerate(TEXTS))


def table(separator=",", header=True, above="", between=(), end="\n"):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, lineterminator=end)
    for row in [["id", "body"]] * header + list(enumerate(TEXTS)):
        writer.writerows([row, *between])
    return above + out.getvalue()


def zstd(raw):
    return pa.compress(raw, "zstd", asbytes=True)


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in reversed(members.items()):
            archive.writestr(name, content)
    return out.getvalue()


def tarred(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"./{name}")
            raw = content if isinstance(content, bytes) else content.encode()
            entry.size = len(raw)
            archive.addfile(entry, io.BytesIO(raw))
    return out.getvalue()


def as_parquet():
    out = io.BytesIO()
    parquet.write_table(pa.table({"url": ["a.org"] * len(TEXTS), "content": TEXTS}), out, row_group_size=7)
    return out.getvalue()


FILES = {f"part/{number}.txt": text for number, text in enumerate(TEXTS)}
BESIDE = {"README.md": "About it", "logo.png": b"\x89PNG\0", ".git/HEAD": "ref", "empty.txt": " \n"}
SAVED = {
    "a.jsonl": LINES,
    "named_as_text.txt": LINES,
    "marked.jsonl": (LINES.replace("\n", "\r\n\r\n") + '{"id": "x", "text": null}').encode("utf-8-sig"),
    "wide.ndjson": LINES.replace("\\u00e9", "é").replace("\\n", "\\r\\n").encode("utf-16"),
    "a.jsonl.gz": gzip.compress(LINES[:999].encode()) + gzip.compress(LINES[999:].encode()),
    "a.jsonl.zst": zstd(LINES[:999].encode()) + zstd(LINES[999:].encode()),
    "a.jsonl.bz2": bz2.compress(LINES.encode()),
    "a.jsonl.xz": lzma.compress(LINES.encode()),
    "list.json": json.dumps([{"page": {"body": text}} for text in TEXTS], indent=2),
    "strings.json": json.dumps(TEXTS),
    "pandas.json": pd.DataFrame({"id": range(40), "text": TEXTS}).to_json(),
    "indented.json": pd.DataFrame({"text": TEXTS}, [f"d{number}" for number in range(40)]).to_json(indent=2),
    "by_index.json": pd.DataFrame({"id": range(40), "text": TEXTS}).to_json(orient="index"),
    "objects.zip": zipped({f"{n}.json": json.dumps({"page": {"body": text}}) for n, text in enumerate(TEXTS)}),
    "a.csv": table(),
    "excel.csv": table(";", above="sep=;\n", between=[["", ""]], end="\r\n").encode("cp1252"),
    "titled.tsv": table("\t", above="Our texts\n\n", between=[[]], end="\r").encode("utf-16"),
    "bare.csv": table(header=False),
    "one_column.csv": "text\n" + "".join('"{}"\n'.format(text.replace('"', '""')) for text in TEXTS),
    "a.parquet": as_parquet(),
    "texts.zip": zipped(FILES | BESIDE),
    "inner.zip": zipped({"a.jsonl.gz": gzip.compress(LINES.encode())}),
    "texts.tar.gz": gzip.compress(tarred(FILES | BESIDE)),
    "table.tar.zst": zstd(tarred({"a.parquet": as_parquet()})),
}


def write(folder, members):
    for name, content in members.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


def documents(dataset):
    decode = dataset.vocabulary.decode
    return {name: [decode(one.values[1:-1]) for one in split] for name, split in dataset.splits.items()}


def read(path, level="byte", **keys):
    return Text(train=str(path), level=level, **keys).read("auto")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    splits = documents(read(write(tmp_path_factory.mktemp("corpus"), {"a.jsonl": LINES})))
    assert [len(split) for split in splits.values()] == [36, 2, 2]
    assert sorted(text for split in splits.values() for text in split) == sorted(TEXTS)
    return splits


@pytest.mark.parametrize("name", SAVED)
def test_a_corpus_gives_the_same_documents_and_splits_however_it_was_saved(tmp_path, expected, name):
    assert documents(read(write(tmp_path, {name: SAVED[name]}))) == expected


@pytest.mark.parametrize("place", ["", "part/*.txt", "**/[0-9]*"])
def test_each_file_of_a_folder_or_a_glob_is_a_document(tmp_path, expected, place):
    write(tmp_path, FILES | BESIDE)
    assert documents(read(tmp_path / place)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_the_edges_of_blocks_change_no_text(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(files, "BLOCK", 601)
    text = "plain words\n" * 60 + "le café est très bon\n" * 700
    path = write(tmp_path, {"a.txt": text.replace("\n", "\r\n").encode(encoding)})
    dataset = read(path, valid_share=0, test_share=0)
    assert dataset.train[0].values.tobytes() == text.encode()


@pytest.mark.parametrize("level", ["word", "char", "bpe"])
def test_the_edges_of_pieces_change_no_token_and_no_cut(tmp_path, monkeypatch, level):
    path = write(tmp_path, {"a.txt": "".join(f"the  cafe\u0301 sold {n} 早上 cakes \n\n" for n in range(300))})
    whole = read(path, level)
    monkeypatch.setattr(spool, "_PIECE", 200)
    for name, (split,) in read(path, level).splits.items():
        np.testing.assert_array_equal(split.values, whole.splits[name][0].values)


def test_every_level_but_words_holds_out_the_same_text(tmp_path):
    text = "".join(f"{number:03} é早\n" for number in range(200))  # 1,400 characters
    path = write(tmp_path, {"a.txt": text})
    for level in ("char", "byte", "bpe"):
        dataset = read(path, level)
        decoded = [dataset.vocabulary.decode(split[0].values) for split in dataset.splits.values()]
        assert decoded == [text[:1260], text[1260:1330], text[1330:]]


def test_a_bpe_learns_nothing_from_the_held_out_text(tmp_path):
    dataset = read(write(tmp_path, {"a.txt": "abc " * 900 + "xyz " * 100}), "bpe")
    merged = {token for token in dataset.vocabulary.tokens if len(token) > 1}
    assert merged == {"ab", "abc", "Ġabc", "<|endoftext|>"}


def test_copies_of_a_document_lie_in_one_split(tmp_path):
    splits = documents(read(write(tmp_path, {"a.jsonl": LINES * 3})))
    assert [len(set(split)) for split in splits.values()] == [36, 2, 2]


def test_the_held_out_splits_of_a_large_corpus_are_bounded(tmp_path):
    path = write(tmp_path, {"a.json": json.dumps([f"text number {number:08}" for number in range(2000)])})
    assert [len(split) for split in read(path, max_held_out=200).splits.values()] == [1980, 10, 10]
    assert [len(split) for split in read(path, max_held_out=None).splits.values()] == [1800, 100, 100]
    plain = read(write(tmp_path, {"a.txt": "word " * 4000}), max_held_out=200)
    assert [len(split[0]) for split in plain.splits.values()] == [19_600, 200, 200]
    books = read(
        write(tmp_path, {"b.json": json.dumps([letter * 5000 for letter in "abcdefghijkl"])}), max_held_out=200
    )
    assert len(books.valid[0]) == pytest.approx(200, abs=6)


@pytest.mark.parametrize("word", ["word{:05} ", "早上好"], ids=["spaced", "unspaced"])
@pytest.mark.parametrize("counts", [(400, 400), (500, 2000, 7001)])
def test_a_few_large_files_are_all_trained_on_and_their_ends_are_held_out(tmp_path, word, counts):
    books = [str(count) + "".join(map(word.format, range(count))) for count in counts]
    write(tmp_path, {f"{number}.txt": book for number, book in enumerate(books)})
    for book, parts in zip(books, zip(*documents(read(tmp_path)).values(), strict=True), strict=True):
        assert "".join(parts) == book
        assert [len(part) / len(book) for part in parts] == pytest.approx([0.9, 0.05, 0.05], abs=0.005)
        assert [word for part in parts for word in part.split()] == book.split() or " " not in book


@pytest.mark.parametrize(("short", "drawn"), [(TEXTS, [36, 2, 2]), (TEXTS[:2], [2, 0, 0])])
def test_short_documents_beside_a_large_one_stay_whole(tmp_path, short, drawn):
    splits = documents(read(write(tmp_path, {"a.json": json.dumps([*short, "x" * 20_000])}))).values()
    assert [sum(text in short for text in split) for split in splits] == drawn
    assert [len(text) for split in splits for text in split if text not in short] == [18_000, 1_000, 1_000]


def test_the_state_resets_at_each_document_also_where_many_share_a_sequence(tmp_path, monkeypatch):
    monkeypatch.setattr(ids, "MOST_SEQUENCES", 6)
    dataset = read(write(tmp_path, {"a.jsonl": LINES}), valid_share=0, test_share=0)
    assert len(dataset.train) == 6
    task = NextToken().fitted(dataset)
    found = []
    for window in task.scoring_windows(dataset.train, size=1):
        resets = Stateful().resets(window, task.carry_setting(8))
        for target, reset in zip(window.targets[window.scored], resets[window.scored], strict=True):
            found += [b""] * int(reset)
            found[-1] += bytes([target])
    assert sorted(found) == sorted(text.encode() + b"\xff" for text in TEXTS)


@pytest.mark.parametrize(
    ("text", "level"),
    [
        (
            "".join(f"{a}医生在{c}散步。\n" for a in ("早上", "昨天") for c in "家河园") * 9,
            "char",
        ),
        ("ACGTTGCAAC" * 400, "char"),
        ("anna\nbob\ncarla\n" * 40, "char"),
        ("早上 医生 在 学校 散步 。\n" * 40, "word"),
        ("the cat sat\n" * 40, "word"),
    ],
)
def test_text_without_spaces_is_read_as_characters(tmp_path, text, level):
    dataset = read(write(tmp_path, {"a.txt": text}), "auto")
    assert (dataset.decided, dataset.facts["unknown_share"]["valid"]) == ({"level": level}, 0)


def test_the_column_of_prose_is_taken_and_two_are_refused(tmp_path):
    assert read(write(tmp_path, {"a.parquet": as_parquet()})).decided == {"column": "content"}
    path = write(tmp_path, {"b.csv": "ask,reply\n" + "".join(f"is it {n} now,it is not {n}\n" for n in range(9))})
    with pytest.raises(UserError, match=r"data\.column=ask, or data\.column=reply"):
        read(path)
    assert documents(read(path, column="reply", valid_share=0, test_share=0))["train"][0] == "it is not 0"


@pytest.mark.parametrize("content", ["id,text\n1, = A title =\n", 'id, text\n1, " = A title ="\n'])
def test_a_text_keeps_the_space_that_it_begins_with(tmp_path, content):
    dataset = read(write(tmp_path, {"a.csv": content}), valid_share=0, test_share=0)
    assert documents(dataset) == {"train": [" = A title ="]}


FAULTS = {
    "cut.jsonl": (LINES + '{"text": "cut sh', "cut.jsonl, line 41"),
    "lacking.jsonl": (LINES + '{"id": 1}\n', "lacking.jsonl, line 41.*data.column"),
    "ids.jsonl": (LINES + '{"text": [1, 2]}\n', "ids.jsonl, line 41.*data=tokens"),
    "deep.jsonl": (LINES + "[" * 100_000 + "\n", r"deep.jsonl, line 41.* 100\b"),
    "split.json": (pd.DataFrame({"text": TEXTS}).to_json(orient="split"), "split.json.*lines=True"),
    "schema.json": (pd.DataFrame({"text": TEXTS}).to_json(orient="table"), "schema.json.*lines=True"),
    "columns.json": (json.dumps({"text": TEXTS}), "columns.json.*lines=True"),
    "broken.json": ('\n[\n\n"one",\ntwo]', "broken.json, line 5"),
    "half.jsonl": (LINES + '{"text": "\\ud83d"}\n', "half.jsonl, line 41"),
    "open.csv": (table() + '40,"never closed\n', "open.csv, line 82"),
    "long.csv": (table() + "40,one, two\n", "long.csv, line 82.*data.separator"),
    "numbers.csv": ("a,b\n1,2\n3,4\n", "numbers.csv.*data=table"),
    "header.csv": ("id,text\n", "header.csv is empty"),
    "nul.txt": ("a line\n" * 200_000 + "\0", "nul.txt, line 200001"),
    "cut.jsonl.gz": (SAVED["a.jsonl.gz"][:-20], "cut.jsonl.gz is damaged"),
    "cut.jsonl.zst": (SAVED["a.jsonl.zst"][:-20], "cut.jsonl.zst is damaged"),
    "cut.zip": (SAVED["texts.zip"][:-200], "cut.zip is damaged"),
    "cut.parquet": (as_parquet()[:-20], "cut.parquet"),
    "bad.zip": (zipped({"in/a.jsonl": LINES + "{"}), "bad.zip/in/a.jsonl, line 41"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, name):
    content, named = FAULTS[name]
    with pytest.raises(UserError, match=named):
        read(write(tmp_path, {name: content}))


def test_a_text_that_expands_a_thousandfold_is_refused_before_it_fills_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_FORETASTE", 1 << 22)
    path = write(tmp_path, {"a.txt.gz": gzip.compress(b"a b\n" * (1 << 20)) * 20})
    with pytest.raises(UserError, match=r"a\.txt\.gz expands"):
        read(path, "auto")


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Every corpus counts as large. Gives the cache's distinct files."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SMALL", 100)
    return lambda: {path.stat().st_ino: path for path in (tmp_path / "cache/seqexp/corpora").iterdir()}


def test_a_corpus_is_tokenized_once_for_each_content_and_tokenizer(tmp_path, cached, expected):
    path = write(tmp_path, {"a.jsonl": LINES})
    first = read(path, "bpe")
    ((inode, file),) = cached().items()
    assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)
    assert any(str(file.parent) in note for note in first.notes)
    copy = read(write(tmp_path, {"copy.jsonl": LINES}), "bpe")
    resumed = Text(train=path, level="bpe", **first.decided).read_again("auto", NextToken().fit(first))
    assert list(cached()) == [inode]
    assert documents(first) == documents(copy) == documents(resumed) == expected
    assert copy.decided == {"column": "text"}

    assert len(read(path, "bpe", max_vocabulary=260).vocabulary) == 260
    assert documents(read(path, "bpe", seed=1)) != expected
    assert "bakes" in documents(read(write(tmp_path, {"a.jsonl": LINES.replace("cakes", "bakes")}), "bpe"))["test"][0]


def test_a_cached_file_that_is_cut_short_is_made_again(tmp_path, cached, expected):
    path = write(tmp_path, {"a.jsonl": LINES})
    read(path)
    (file,) = cached().values()
    file.write_bytes(file.read_bytes()[:-100])
    assert documents(read(path)) == expected


def test_a_cache_that_cannot_be_made_is_named(tmp_path, cached):
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        read(write(tmp_path, {"cache": "a file", "a.jsonl": LINES}))


def test_memory_does_not_follow_the_size_of_a_corpus(tmp_path, cached):
    def peak(megabytes):
        lines = (json.dumps({"text": f"{number:09} " + "word " * 1998}) + "\n" for number in range(100 * megabytes))
        path = write(tmp_path, {"a.jsonl": "".join(lines)})
        tracemalloc.start()
        dataset = read(path)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert sum(len(one) - 2 for split in dataset.splits.values() for one in split) == megabytes * 10**6
        return most

    assert peak(40) - peak(10) < 5e6


def test_a_cell_that_says_text_does_not_make_its_row_the_header(tmp_path):
    rows = [f"message number {number} is here,{'text' if number > 2 else 'photo'}\n" for number in range(9)]
    dataset = read(write(tmp_path, {"chat.csv": "body,kind\n" + "".join(rows)}), valid_share=0, test_share=0)
    assert documents(dataset)["train"] == [row.partition(",")[0] for row in rows]


def test_mail_markup_and_code_in_a_folder_are_text(tmp_path):
    texts = {f"a.{suffix}": f"some {suffix}" for suffix in ("eml", "js", "sh", "src", "tex", "tr")}
    write(tmp_path, texts | {"a.pdf": b"%PDF\0", "a.mp3": b"ID3\0", "a.pyc": b"\0"})
    assert documents(read(tmp_path, valid_share=0, test_share=0))["train"] == list(texts.values())


def test_a_conll_file_is_plain_text_only_on_request(tmp_path):
    path = write(tmp_path, {"a.conll": "Ann B-PER\nleft O\n\n" * 20})
    with pytest.raises(UserError, match="data=conll"):
        read(path)
    assert "B-PER" in read(path, "word", format="text").vocabulary.tokens
