from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from seqexp.data.sources.ts import Ts
from seqexp.errors import UserError
from seqexp.tasks.auto import Auto

VOWELS = Path(__file__).parents[4] / "shared/data/japanese_vowels"
CLEAN = "# two\n@problemName x\n@timeStamps false\n@classLabel true up down\n@data\n1,2,3:4,?,6:up\n7:8e-1:down\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (file := tmp_path / "x.ts").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Ts(train=str(file), valid_share=0, test_share=0).read("auto")

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("two", "déjà").encode("cp1252"),
        "\ufeff" + CLEAN.replace("\n", " \n\n").replace(",", ", ").replace(":", " : ").strip(),
        CLEAN.replace("@data", "@DATA").replace(":up", ":UP").replace("?", "NaN").replace("#", "%"),
    ],
)
def test_a_file_is_read_however_it_was_saved(read, content):
    first, second = read(content).train
    np.testing.assert_array_equal(first.values, [[1, 4], [2, np.nan], [3, 6]])
    assert (second.values.tolist(), first.labels.item(), second.labels.item()) == ([[7, 0.8]], "up", "down")


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ("@classLabel true 1 2\n@data\n1,2:1\n3:2.0", "classification"),
        ("@targetLabel true\n@data\n1,2:1\n3:2", "regression"),
        ("@classLabel false\n@data\n1,2:1,2\n3:2", "next_step"),
    ],
)
def test_the_header_decides_the_task(read, text, task):
    assert Auto().fit(read(text)).task == task


def test_timestamped_dimensions_are_joined_on_their_times(read):
    line = "(2024-01-01 10:30:00,2),(2024-01-01 10:00:00,1):(2024-01-01 10:30:00,5):a"
    (sequence,) = read(f"@timeStamps true\n@classLabel true a\n@data\n{line}").train
    np.testing.assert_array_equal(sequence.values, [[1, np.nan], [2, 5]])
    assert np.diff(sequence.times) == np.timedelta64(30, "m")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("8e-1", "8x"), "line 7: '8x'"),
        (CLEAN.replace("8e-1", "inf"), "line 7: 'inf'"),
        (CLEAN.replace("4,?", "4"), "line 6: .* 1 .* 2 "),
        (CLEAN.replace(":down", ""), "line 7: .* 2 "),
        (CLEAN[:-3], "line 7: .*'do'"),
        (CLEAN.replace("@data\n", ""), "line 5: .*@data"),
        (CLEAN.split("1,2")[0], "x.ts.*@data"),
        (b"\x93NUMPY\x01\x00v\x00" + bytes(range(256)), "x.ts.*data="),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize("header", ["", "@dimensions 2\n"])
def test_a_colon_at_the_end_of_unlabelled_lines_is_no_feature(read, header):
    dataset = read(f"{header}@classLabel false\n@data\n1,2:3,4:\n5:6: \n")
    assert [one.values.tolist() for one in dataset.train] == [[[1, 3], [2, 4]], [[5, 6]]]


def test_a_last_dimension_may_be_empty_where_the_header_or_another_line_has_it(read):
    for text in ("@dimensions 2\n@data\n1,2:\n5:", "@data\n1,2:\n5:6"):
        np.testing.assert_array_equal(read(text).train[0].values, [[1, np.nan], [2, np.nan]])


def test_a_last_colon_begins_a_dimension_only_if_the_key_counts_it(read, tmp_path):
    assert read("@data\n1,2:\n5:").features == ("f0",)
    source = Ts(train=str(tmp_path / "x.ts"), dimensions=2, valid_share=0, test_share=0)
    np.testing.assert_array_equal(source.read("auto").train[0].values, [[1, np.nan], [2, np.nan]])


TSF = (
    "# Sales: made up\n@relation demo\n@attribute series_name string\n@attribute start_timestamp date\n"
    "@frequency monthly\n@horizon 2\n@data\nA:1990-01-31 00-00-00:0,1,?,3\nB:2001-05-01 00-00-00:7.5,8,9\n"
)


@pytest.mark.parametrize(
    "content",
    [
        TSF,
        TSF.upper().replace("\n", "\r\n\r\n").encode("utf-16"),
        TSF.replace("00-00-00", "00:00:00").replace(",", ", "),
    ],
)
def test_a_tsf_files_series_have_their_names_and_times(read, content):
    a, b = read(content).train
    np.testing.assert_array_equal(a.values[:, 0], [0, 1, np.nan, 3])
    assert (a.id, b.id, b.values[:, 0].tolist()) == ("A", "B", [7.5, 8, 9])
    np.testing.assert_array_equal(a.times_at(np.arange(6)), pd.date_range("1990-01-31", periods=6, freq="ME"))
    np.testing.assert_array_equal(b.times, pd.date_range("2001-05-01", periods=3, freq="MS"))


@pytest.mark.parametrize(("frequency", "rule"), [("half_hourly", "30min"), ("4_seconds", "4s"), ("yearly", "YS-MAY")])
def test_a_tsf_files_frequency_gives_the_times(read, frequency, rule):
    times = read(TSF.replace("monthly", frequency)).train[1].times
    np.testing.assert_array_equal(times, pd.date_range("2001-05-01", periods=3, freq=rule))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7.5", "x", "line 9: 'x'"),
        ("B:", "", "line 9: .* 1 "),
        ("-05-", "-15-", "line 9: .*2001-15"),
    ],
)
def test_a_tsf_files_fault_is_named_with_its_line(read, old, new, message):
    with pytest.raises(UserError, match=message):
        read(TSF.replace(old, new))


def test_the_end_of_each_series_can_be_held_out(read, tmp_path):
    assert "data.test_steps=2" in read(TSF).notes[-1]
    source = Ts(train=str(tmp_path / "x.ts"), test_steps=1, valid_share=0.3)
    spans = {name: [(one.warmup, len(one)) for one in split] for name, split in source.read("auto").splits.items()}
    assert spans == {"train": [(0, 2), (0, 1)], "valid": [(2, 3), (1, 2)], "test": [(3, 4), (2, 3)]}
    with pytest.raises(UserError, match="test_steps=4"):
        replace(source, test_steps=4).read("auto")


@pytest.mark.skipif(not VOWELS.exists(), reason="the shared data is absent")
def test_japanese_vowels_sorted_by_label_gives_a_validation_set_of_every_speaker():
    train, test = (str(VOWELS / f"JapaneseVowels_{name}.ts") for name in ("TRAIN", "TEST"))
    dataset = Ts(train=train, test=test).read("auto")
    lengths = [len(one) for split in dataset.splits.values() for one in split]
    assert (len(lengths), len(dataset.test), min(lengths), max(lengths), len(dataset.features)) == (640, 370, 7, 29, 12)
    assert np.bincount([one.labels.item() for one in dataset.valid]).tolist() == [0] + [3] * 9
