"""Tables of texts with their labels, and what `task=auto` makes of those."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from seqexp.data.sources.text import Text
from seqexp.data.spelling import split_words
from seqexp.errors import UserError
from seqexp.tasks import Regression
from seqexp.tasks.auto import Auto

ROWS = [("Well, the café is lovely.", "good"), ('It is "awful"; really.', "bad"), ("Fine, I think.", "good")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
CSV = FRAME.to_csv(index=False)


def read(tmp_path, content, name="rows.csv", **keys):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    keys = {"train": str(tmp_path / name), "target": "label", "valid_share": 0, "test_share": 0} | keys
    return Text(**keys).read("auto")


def labelled(labels):
    return "text;label\n" + "".join(f"Some words here;{label}\n" for label in labels)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", CSV),
        ("rows.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("rows.csv", FRAME.to_csv(sep=";").encode("cp1252")),
        ("rows.tsv", FRAME.to_csv(sep="\t", index=False).encode("utf-16")),
        ("rows.csv", CSV.replace("\n", "\n,\n\n")),
        ("rows.csv", CSV.replace("text,label", "Review,Label").removesuffix("good\n") + "GOOD \n"),
        ("rows.csv", CSV + "No label here,\n"),
        ("rows.txt", FRAME.to_csv(sep="\t", index=False)),
        ("rows.jsonl.gz", gzip.compress(FRAME.to_json(orient="records", lines=True).encode())),
        ("rows.parquet", FRAME.to_parquet()),
        ("rows.json", FRAME.to_json()),
    ],
    ids=range(11),
)
def test_it_is_read_the_same_however_it_was_saved(tmp_path, name, content):
    train = read(tmp_path, content, name).train
    assert [(text.text, text.labels.item()) for text in train] == ROWS
    assert train[0].tokens == ["Well", ",", "the", "café", "is", "lovely", "."]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's well-known:3.5,or so", ["It's", "well-known", ":", "3.5", ",", "or", "so"]),
        ("我爱Python", ["我", "爱", "Python"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा", "।"]),
    ],
)
def test_words_lose_their_marks_in_any_script(text, words):
    assert split_words(text) == words


def test_unseen_words_share_an_id_and_differ_in_their_spelling(tmp_path):
    (tmp_path / "test.csv").write_text("text,label\nWELL walking talking Zembrook,good\n")
    dataset = read(tmp_path, CSV, test=str(tmp_path / "test.csv"))
    well, walking, talking, name = dataset.test[0].values
    assert well[0] == dataset.vocabulary.ids["well"]
    assert walking[0] == talking[0] == name[0] == dataset.vocabulary.unknown
    assert (walking[1:] == talking[1:]).tolist() == [False, True, True, True]
    assert not (walking[1:] == name[1:]).any()


@pytest.mark.parametrize(
    ("labels", "predicts", "outputs"),
    [
        ([0, 1] * 3, "classes", 2),
        (["1.0", "5.0", "3.0"] * 3, "classes", 3),
        (list(range(77)) * 2, "classes", 77),
        (list(range(18, 80)) * 2, "numbers", 1),
        ([0.5, 1, 2] * 3, "numbers", 1),
        ([120, 5, 48], "numbers", 1),
    ],
)
def test_the_labels_show_whether_they_are_classes_or_numbers(tmp_path, labels, predicts, outputs):
    encoding = Auto().fit(read(tmp_path, labelled(labels)))
    assert (encoding.predicts, encoding.outputs, encoding.last_only) == (predicts, outputs, True)


def test_regression_takes_stars_and_decimal_commas_as_numbers(tmp_path):
    dataset = read(tmp_path, labelled([1, 5, 1, 5]), target_role="number")
    assert Regression().fit(dataset).target_scale.mean.tolist() == [3]
    assert [text.labels.item() for text in read(tmp_path, labelled(["1,5", "2,250"])).train] == [1.5, 2.25]


def test_several_labels_are_columns_or_a_list(tmp_path):
    columns = read(tmp_path, "text,a,b\nOne and all,yes,1\nNone at all,no,0\nJust the last,no,1\n", target=["a", "b"])
    lines = [json.dumps({"text": "Some words here", "label": own}) for own in (["b", "a"], [], ["b"])]
    for dataset in (columns, read(tmp_path, "\n".join(lines), "rows.jsonl")):
        encoding = Auto().fit(dataset)
        assert (encoding.predicts, encoding.targets) == ("labels", ("a", "b"))
        assert [text.labels[0].tolist() for text in dataset.train] == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize("kind", [list, tuple, set, np.array, json.dumps, lambda labels: list(np.array(labels))])
def test_a_list_of_labels_in_a_csv_cell_is_several_labels(tmp_path, kind):
    first, second = "it's, so", "z😀"
    cells = [str(kind(own)) for own in ([second, first], [], [second])] + [None, first]
    dataset = read(tmp_path, pd.DataFrame({"text": "Some words here", "label": cells}).to_csv(index=False))
    assert Auto().fit(dataset).targets == (first, second)
    assert [text.labels[0].tolist() for text in dataset.train] == [[1, 1], [0, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("labels", "predicts", "outputs"),
    [(["[3, 17]", "[]", "[5]"], "labels", 3), (["[0,10]", "(10,20]"], "classes", 2), (["[a]", "[b]"], "classes", 2)],
)
def test_numbers_in_brackets_are_labels_and_intervals_are_classes(tmp_path, labels, predicts, outputs):
    encoding = Auto().fit(read(tmp_path, labelled(labels * 2)))
    assert (encoding.predicts, encoding.outputs) == (predicts, outputs)


@pytest.mark.parametrize("label", ["b\ud83d", ["b\ud83d"], '["b\\ud83d"]'], ids=range(3))
def test_half_a_surrogate_pair_in_a_label_is_refused_by_its_line(tmp_path, label):
    lines = [json.dumps({"text": "Some words here", "label": own}) for own in ("a😀", label)]
    with pytest.raises(UserError, match=r"rows\.jsonl, line 2"):
        read(tmp_path, "\n".join(lines), "rows.jsonl")


def test_half_a_surrogate_pair_in_another_column_comes_back_as_it_was_written(tmp_path):
    encoding = Auto().fit(read(tmp_path, CSV))
    (tmp_path / "new.jsonl").write_text(json.dumps({"text": "Fine", "by\ud83d": "Ann\ud83d"}))
    (row,) = Text(target="label", column="text").read_input(str(tmp_path / "new.jsonl"), encoding)
    assert row.cells == {"text": "Fine", "by\\ud83d": "Ann\\ud83d"}


def test_the_held_out_splits_keep_the_classes_in_proportion(tmp_path):
    dataset = read(tmp_path, labelled(["a"] * 150 + ["b"] * 50), valid_share=0.2, test_share=0.2)
    assert sum(map(len, dataset.splits.values())) == 200
    assert sum(text.labels.item() == "b" for text in dataset.test) == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("content", "keys", "named"),
    [
        (labelled([0.5, 1.5, "high", 2.5]), {}, "rows.csv, line 4"),
        (labelled([0.5, "1,250"]), {}, "rows.csv, line 3"),
        (CSV + "a,b,c\n", {}, "rows.csv, line 5"),
        (CSV, {"target": "stars"}, "data.target"),
        (CSV, {"target": []}, "data.target"),
        (CSV, {"column": "label"}, "data.column"),
        (labelled(["", ""]), {}, "data.target"),
        ("text,label\n", {}, "rows.csv"),
        (labelled(["['a']", "['a', 'b"]), {}, "rows.csv, line 3"),
        (labelled(["[0, 1, 0]", "[1, 0, 0]"]), {}, "rows.csv, line 2.*data.target"),
        (labelled(["[0.5, 1.5]", "[2.5, 1]"]), {}, "rows.csv, line 2.*data.target"),
    ],
    ids=range(11),
)
def test_a_malformed_table_is_refused_by_its_line_or_key(tmp_path, content, keys, named):
    with pytest.raises(UserError, match=named):
        read(tmp_path, content, **keys)


def test_a_class_that_training_lacks_is_refused_by_its_line(tmp_path):
    (tmp_path / "test.csv").write_text("text,label\nAll is well,good\nWho can say,odd\n")
    dataset = read(tmp_path, CSV, test=str(tmp_path / "test.csv"))
    with pytest.raises(UserError, match=r"test\.csv, line 3"):
        Auto().fitted(dataset).check(dataset)


@pytest.mark.parametrize("before", [0, 400])
@pytest.mark.parametrize("texts", [['"Come home', "No way", "He is 6' 2\""], ['"Jaws" is fine', "So it is", '"Go']])
def test_a_stray_quotation_mark_in_a_tsv_file_is_text_and_swallows_no_row(tmp_path, before, texts):
    texts = ["Some words here"] * before + texts
    content = "label\ttext\n" + "".join(f"ham\t{text}\n" for text in texts)
    assert [one.text for one in read(tmp_path, content, "rows.tsv").train] == texts


@pytest.mark.parametrize("columns", [["text", "label"], ["label", "text"]])
def test_a_tsv_file_may_quote_its_first_cell_late(tmp_path, columns):
    texts = ["Some words here"] * 400 + ['"So", he said', 'One\n"two" and\n\nthree', "A\ttab", "One\ntwo"]
    content = pd.DataFrame({"text": texts, "label": "ham"})[columns].to_csv(sep="\t", index=False)
    assert [one.text for one in read(tmp_path, content, "rows.tsv").train] == texts


@pytest.mark.parametrize(
    ("labels", "kept"), [(["EU", "NA", "APAC", ""], ["EU", "NA", "APAC"]), (["good", "NA", "bad"], ["good", "bad"])]
)
def test_na_is_a_class_among_codes_and_else_no_label(tmp_path, labels, kept):
    (tmp_path / "test.csv").write_text(labelled(labels[:2]))
    dataset = read(tmp_path, labelled(labels), test=str(tmp_path / "test.csv"))
    assert [text.labels.item() for text in dataset.train] == kept
    assert [text.labels.item() for text in dataset.test] == [label for label in labels[:2] if label in kept]


def test_a_frames_labels_may_be_arrays_as_pandas_reads_them_from_parquet():
    frame = FRAME.assign(label=[np.array(own, object) for own in (["b", "a"], [], ["b"])])
    reader = Text(target="label", valid_share=0, test_share=0).labelled()
    dataset = reader.read(None, {"train": frame})
    assert [text.labels[0].tolist() for text in dataset.train] == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.csv", 'review\n"Fine, I think."\n""\nBad\n'),
        ("new.csv", 'id,text\n1,"Fine, I think."\n2,\n3,Bad\n'),
        ("new.txt", "id\treview\n1\tFine, I think.\n2\t\n3\tBad\n"),
        ("new.json", '["Fine, I think.", "", "Bad"]'),
    ],
)
def test_every_new_row_comes_back_from_the_trained_column_or_one_called_text(tmp_path, name, content):
    encoding = Auto().fit(read(tmp_path, CSV))
    (tmp_path / name).write_text(content)
    rows = Text(target="label", column="review").read_input(str(tmp_path / name), encoding)
    assert [row.text for row in rows] == ["Fine, I think.", "", "Bad"]


def test_copies_of_a_text_lie_in_one_split(tmp_path):
    rows = "".join(f"Text number {number},{'ab'[number % 2]}\n" for number in range(50))
    splits = read(tmp_path, "text,label\n" + rows * 3, valid_share=0.2, test_share=0.2).splits.values()
    assert [(len(split), len({one.text for one in split})) for split in splits] == [(90, 30), (30, 10), (30, 10)]
