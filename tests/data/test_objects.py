"""Masked arrays, pandas objects and records mean the same wherever Python hands them over."""

import sys
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seqexp.data import lockstep
from seqexp.data.dataset import Sequence
from seqexp.data.sources import in_memory
from seqexp.data.sources.generator import Generator
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.table import Table
from seqexp.errors import SourceFailed, UserError

MASKED = np.ma.masked_equal([[1, 10], [-9999, 20], [3, -9999]], -9999)
EXPECTED = [[1, 10], [np.nan, 20], [3, np.nan]]
NULLABLE = pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": pd.array([10, 20, None], "Float64")})
RECORDS = np.ma.array([(1, 10), (-9999, 20), (3, -9999)], [("a", int), ("b", float)], mask=[(0, 0), (1, 0), (0, 1)])
FORMS = {
    "masked integers": MASKED,
    "masked floats": MASKED.astype(np.float32),
    "masked rows": list(MASKED),
    "masked numbers": [list(row) for row in MASKED],
    "nullable": NULLABLE,
    "rows of a frame": [row for _, row in NULLABLE.iterrows()],
    "structured": RECORDS,
    "dictionaries": [{"a": 1, "b": 10}, {"b": 20, "a": None}, {"a": 3}],
    "arrow": pa.table({"a": [1, None, 3], "b": [10, 20, None]}),
}


def read(data, kind=Npy, **keys):
    source = kind(valid_share=0, test_share=0, **keys)
    return in_memory.survey(source, "auto", {"train": in_memory.with_frames(data)})


@pytest.mark.parametrize("form", FORMS)
def test_what_is_masked_or_absent_is_missing_in_arrays_and_generators(form):
    for dataset in (read([FORMS[form]] * 2), read(lambda: [FORMS[form]] * 2, Generator)):
        np.testing.assert_array_equal([sequence.values for sequence in dataset.train], [EXPECTED] * 2)


@pytest.mark.parametrize("form", ["masked integers", "masked rows", "masked numbers", "nullable"])
def test_what_is_masked_is_missing_in_windows_for_a_model_of_ones_own(form):
    (window,) = lockstep([FORMS[form]], size=1, window=3)
    np.testing.assert_array_equal(window.inputs[:, 0], EXPECTED)


@pytest.mark.parametrize("form", ["structured", "dictionaries", "arrow"])
def test_named_columns_are_a_table(form):
    dataset = read(FORMS[form], Table)
    assert dataset.features == ("a", "b")
    np.testing.assert_array_equal(dataset.train[0].values, EXPECTED)


def test_a_mask_holds_under_other_axes_and_in_a_source_of_ones_own():
    for sequence in (
        read(MASKED.T[None], axes="NFT").train[0],
        read([MASKED.T], axes="NFT").train[0],
        read(MASKED).train[0],
        Sequence("own", MASKED),
    ):
        np.testing.assert_array_equal(np.asarray(sequence.values), EXPECTED)


@pytest.mark.parametrize(
    "labels", [np.ma.masked_equal([7, -1, 8], -1), pd.Series([7, None, 8], [2, 1, 0], "Int64"), [7, pd.NA, 8]]
)
def test_classes_stay_classes_where_one_is_missing(labels):
    series = np.arange(12.0).reshape(3, 4, 1)
    found = [sequence.labels.item() for sequence in read((series, labels)).train]
    assert list(map(repr, found)) == ["7", "None", "8"]
    (steps,) = read(lambda: [zip(range(3), labels, strict=True)], Generator).train
    assert list(map(repr, steps.labels.ravel())) == ["7", "None", "8"]


def test_columns_are_matched_by_name_and_other_columns_are_refused():
    frames = [NULLABLE, NULLABLE[["b", "a"]]]
    rows = [(row for _, row in frame.iterrows()) for frame in frames]
    for dataset in (read(frames), read(lambda: frames, Generator), read(rows, Generator)):
        np.testing.assert_array_equal([sequence.values for sequence in dataset.train], [EXPECTED] * 2)
    frames[1] = NULLABLE.rename(columns={"b": "rpm"})
    with pytest.raises(UserError, match="rpm"):
        read(frames)
    with pytest.raises(SourceFailed, match=r"sequence 1.*rpm"):
        read(lambda: frames, Generator)


def test_a_generator_is_read_while_another_thread_imports_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", types.ModuleType("pandas"))
    assert read(lambda: [iter(np.arange(3))], Generator).train[0].values.tolist() == [[0], [1], [2]]
