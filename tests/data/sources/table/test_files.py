"""Which files, sheets and lines make a table, and which are too large to read."""

import gzip
import json
import re

import pandas as pd
import pytest

from seqexp.data.sources import files
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.runs import migrate
from tests.data.sources.table.test_layouts import book

PLAIN = {"valid_share": 0, "test_share": 0, "id": "none", "time": "none", "layout": "long"}


def read(path, **settings):
    return Table(train=str(path), **PLAIN | settings).read("forecast")


def values(path, **settings):
    return {one.id: one.values[:, -1].tolist() for one in read(path, **settings).train}


def frame(*numbers):
    return pd.DataFrame({"x": pd.Series(numbers, dtype=float)})


@pytest.mark.parametrize(
    ("comments", "separator", "features"),
    [
        ("# MEANS AT THE ROCK|#|# Units: per million|#|# data_fields: low mean top", "  ", "low mean top"),
        ("# Unit: parts per million|# low mean top|# ------", " ", "low mean top"),
        ("# Source: a, b, c|#Columns: least,usual,most", ",", "least usual most"),
        ("# Units: per million", " ", "f0 f1 f2"),
        ("# Units: parts million|#|# Made up for this test alone", "\t", "f0 f1 f2"),
        ("# Gull Rock Observatory|# These values may be revised", " ", "f0 f1 f2"),
    ],
)
def test_a_comment_is_the_header_only_if_it_names_the_columns(tmp_path, comments, separator, features):
    rows = [[7, 300.5, 27], [3, 301.25, 20], [5, 299.5, 28]]
    lines = [*comments.split("|"), *(separator.join(map(str, row)) for row in rows)]
    (tmp_path / "t.txt").write_text("\n".join(lines))
    dataset = read(tmp_path / "t.txt")
    assert (dataset.features, dataset.train[0].values.tolist()) == (tuple(features.split()), rows)


@pytest.mark.parametrize("name", ["part-0000{}.parquet", "part-0000{}-5e1f-c000.csv", "part.{}.parquet"])
def test_the_parts_of_a_table_are_one_sequence_and_one_may_be_empty(tmp_path, name):
    for at, part in enumerate([frame(), frame(5, 3), frame(), frame(4)]):
        (part.to_csv if name.endswith("csv") else part.to_parquet)(tmp_path / name.format(at), index=False)
    for place in (tmp_path, tmp_path / "part*"):
        assert list(values(place).values()) == [[5, 3, 4]]


def commit(folder, version, *actions):
    (folder / "_delta_log").mkdir(exist_ok=True)
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def delta(tmp_path):
    for name, number in {"a": 1, "b c": 5, "d": 3, "unfinished": 9}.items():
        frame(number, number + 0.5).to_parquet(tmp_path / f"{name}.parquet")
    adds = [{"add": {"path": f"{name}.parquet", "partitionValues": {"site": name[0]}}} for name in ("a", "b%20c", "d")]
    commit(tmp_path, 0, {"metaData": {"configuration": {}}}, *adds[:2])
    commit(tmp_path, 1, adds[2], {"remove": {"path": "a.parquet"}})
    return tmp_path


def test_a_delta_table_is_what_its_log_says(delta):
    assert values(delta, id="site") == {"b": [5, 5.5], "d": [3, 3.5]}
    (delta / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(UserError, match="_delta_log"):
        read(delta)
    adds = [{"path": f"{name}.parquet", "partitionValues": {"site": name[0]}} for name in ("a", "b%20c")]
    pd.DataFrame({"add": adds}).to_parquet(delta / f"_delta_log/{0:020}.checkpoint.parquet")
    assert values(delta, id="site") == {"b": [5, 5.5], "d": [3, 3.5]}
    with pytest.raises(UserError, match="Delta"):
        read(delta / "*.parquet")


@pytest.mark.parametrize(
    "add", [{"path": "d.parquet", "deletionVector": {"cardinality": 1}}, {"path": "../e"}, {"a": 1}]
)
def test_a_delta_table_that_cannot_be_followed_is_refused(delta, add):
    commit(delta, 2, {"add": add})
    with pytest.raises(UserError, match="Parquet"):
        read(delta)


@pytest.mark.parametrize("index", [pd.RangeIndex(2001, 2004, name="year"), pd.RangeIndex(30, 0, -10, name="cycle")])
def test_a_parquet_files_named_range_index_is_a_column(tmp_path, index):
    frame(5, 3, 4).set_axis(index).to_parquet(tmp_path / "t.parquet")
    assert values(tmp_path / "t.parquet", features=index.name) == {"t": list(index)}


@pytest.mark.parametrize(("header", "separator"), [(["day", "sales"], ","), (["Woche", "Menge"], ";")])
def test_a_folder_is_read_whole_or_refused(tmp_path, header, separator):
    (tmp_path / "a.csv").write_text(f"{separator.join(header)}\n1{separator}5\n2{separator}3\n")
    book(tmp_path / "b.xlsx", Data=[header, [3, 4], [4, 8]])
    assert values(tmp_path, time=header[0]) == {"a": [5, 3], "b": [4, 8]}
    book(tmp_path / "b.xlsx", Data=[[header[0], "other"], [3, 4], [4, 8]])
    with pytest.raises(UserError, match=r"b\.xlsx.*a\.csv"):
        read(tmp_path)
    book(tmp_path / "b.xlsx", Data=[header, [1, 5], [2, 3]])
    (tmp_path / "b.xlsx").rename(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match=r"data\.train="):
        read(tmp_path)


@pytest.mark.parametrize(("first", "second"), [("2023", "2024"), ("North", "South")])
def test_a_workbooks_sheets_are_all_read_or_one_is_named(tmp_path, first, second):
    file, notes = tmp_path / "t.xlsx", [["Read me"], ["Version", 2], ["Ask Ann"]]
    book(file, Notes=notes, **{first: [["x"], [5], [3]], second: [["Title"], [], ["X"], [4], [8]]})
    assert values(file) == {first: [5, 3], second: [4, 8]}
    book(file, **{first: [["x"], [5], [3]], second: [["y"], [4], [8]]})
    with pytest.raises(UserError, match=rf"data\.sheet={first}.*data\.sheet={second}"):
        read(file)
    assert (values(file, sheet=second), values(file, sheet="first")) == ({"t": [4, 8]}, {"t": [5, 3]})


@pytest.mark.parametrize(("row", "memory"), [(b"1,2\n", 2e9), (b"2024-01-13 10:00:00;pump;1013.25;998.125\n", 1e9)])
def test_a_gzip_file_is_refused_by_its_start_with_the_size_that_would_pass(tmp_path, monkeypatch, row, memory):
    monkeypatch.setattr("seqexp.data.limits.memory_limit", lambda: memory)
    monkeypatch.setattr(files, "_FORETASTE", 1 << 25)
    packed = gzip.compress(row * (1_000_000 // len(row)), 1) * 200
    (tmp_path / "t.csv.gz").write_bytes(packed[:-9])  # a reader that came to the end would find it damaged
    with pytest.raises(UserError, match="GB") as error:
        read(tmp_path / "t.csv.gz")
    size, passing = map(float, re.findall(r"([\d.]+) GB", str(error.value)))
    assert size == pytest.approx(0.2, rel=0.4)
    assert 0 < passing <= memory / 8e9 + 0.005


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"k": ', "}")])
def test_json_that_is_nested_too_deeply_is_refused_with_the_depth_that_would_pass(tmp_path, opening, closing):
    def nested(depth):
        line = (
            '{"x": 5, "note": "' + "[" * 200 + '", "deep": ' + opening * (depth - 1) + "1" + closing * (depth - 1) + "}"
        )
        (tmp_path / "t.jsonl").write_text(f'{{"x": 3}}\n{line}\n')
        return tmp_path / "t.jsonl"

    with pytest.raises(UserError, match=r"line 2.*100,000.* 100\b"):
        read(nested(100_000))
    assert values(nested(100), features="x") == {"t": [3, 5]}


def test_an_earlier_run_keeps_its_first_sheet_and_may_have_misread_a_folder(tmp_path):
    book(tmp_path / "t.xlsx", Empty=[], Sales=[["x"], [5], [3]], Costs=[["y"], [4], [8]])
    assert values(tmp_path / "t.xlsx", sheet=migrate.table_keys({"sheet": None})["sheet"]) == {"t": [5, 3]}
    stored = [{"data": {"time_format": None, "train": str(place)}} for place in (tmp_path, tmp_path / "t.xlsx")]
    assert [migrate.may_have_misread(2, config) for config in stored] == [True, False]


@pytest.mark.parametrize(
    ("name", "layout"), [("t.json", {}), ("t.jsonl", {}), ("t.json", {"orient": "records", "indent": 2})]
)
def test_a_table_in_one_json_value_is_refused_with_the_call_that_writes_lines(tmp_path, name, layout):
    frame(5, 3, 4).to_json(tmp_path / name, **layout)
    with pytest.raises(UserError, match=r'orient="records", lines=True'):
        read(tmp_path / name)
    frame(5, 3, 4).to_json(tmp_path / name, orient="records", lines=True)
    assert list(values(tmp_path / name).values()) == [[5, 3, 4]]


@pytest.mark.parametrize("row", [r'{"x": 2, "note": "\ud83d"}', r'{"x": "\ud83d"}', r'{"x": 2, "\ud83d": 1}'])
def test_half_a_surrogate_pair_is_refused_by_its_line(tmp_path, row):
    (tmp_path / "t.jsonl").write_text('{"x": 1, "note": "\\ud83d\\ude00"}\n' + row)
    with pytest.raises(UserError, match=r"t\.jsonl, line 2"):
        read(tmp_path / "t.jsonl")
