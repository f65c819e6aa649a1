from pathlib import Path

import numpy as np
import pytest

from seqexp.data.sources.ts import Ts
from seqexp.data.tasks import Auto
from seqexp.errors import UserError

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
        ("@classLabel false\n@data\n1,2:1,2\n3:2", "forecast"),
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
        (CLEAN.replace("8e-1", "8x"), "line 7: '8x' is not a number"),
        (CLEAN.replace("8e-1", "inf"), "line 7: 'inf' is infinite"),
        (CLEAN.replace("4,?", "4"), "line 6: dimension 1 has 2 values"),
        (CLEAN.replace(":down", ""), "line 7: there are 2 fields"),
        (CLEAN[:-3], "line 7: the label 'do'"),
        (CLEAN.replace("@data\n", ""), "line 5: this is not a .ts header"),
        (CLEAN.split("1,2")[0], "holds no sequence"),
        (b"\x93NUMPY\x01\x00v\x00" + bytes(range(256)), "binary"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.skipif(not VOWELS.exists(), reason="the shared data is absent")
def test_japanese_vowels_sorted_by_label_gives_a_validation_set_of_every_speaker():
    train, test = (str(VOWELS / f"JapaneseVowels_{name}.ts") for name in ("TRAIN", "TEST"))
    dataset = Ts(train=train, test=test).read("auto")
    lengths = [len(one) for split in dataset.splits.values() for one in split]
    assert (len(lengths), len(dataset.test), min(lengths), max(lengths), len(dataset.features)) == (640, 370, 7, 29, 12)
    assert np.bincount([one.labels.item() for one in dataset.valid]).tolist() == [0] + [3] * 9
