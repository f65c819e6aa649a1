"""Columns of categories, and several yes-or-no targets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from seqexp.data.batching.options import Packed
from seqexp.data.sources import in_memory
from seqexp.data.sources.table import Table
from seqexp.data.summary import summarise
from seqexp.errors import UserError
from seqexp.tasks import NextStep

WHOLE = {"valid_share": 0, "test_share": 0}


@pytest.fixture
def table(tmp_path):
    def table(rows, **settings):
        (tmp_path / "t.csv").write_text(rows.replace("|", "\n"))
        return Table(train=str(tmp_path / "t.csv"), **WHOLE | settings)

    return table


def fitted(source):
    dataset = source.read("forecast")
    return replace(NextStep().fit(dataset), categories=dataset.categories)


def test_levels_are_the_training_rows_texts_and_a_later_value_is_unseen(table):
    dataset = table("k,x|7,1|007,2|,3|None,4|7,5|7,6|new,7|007,8", categories="k", test_share=0.25).read("auto")
    assert (dataset.features, dataset.forecast) == (("k", "x"), ("x",))
    assert dataset.categories == {"k": ("007", "7", "None")}
    np.testing.assert_array_equal(dataset.test[0].values[:, 0], [2, 1, np.nan, 3, 2, 2, 0, 1])
    summary = summarise(dataset, None, Packed(size=1, window=4))
    assert summary["categories"] == {"k": {"levels": {"007": 2, "7": 3, "None": 1}, "unseen": 1, "missing": 1}}
    assert list(summary["features"]) == ["x"]


def test_later_data_is_coded_as_the_run_knows_it(table):
    encoding = fitted(table("k,x|7.0,1|12345678901,2|b,3", categories="k"))
    frame = pd.DataFrame({"X": [1, 2, 3, 4], "K": [7.0, 12345678901.0, np.nan, 8.0]})
    np.testing.assert_array_equal(Table().read_input(frame, encoding)[0].values[:, 0], [2, 1, np.nan, 0])
    other = table("k,x|b,1|a,2", categories="k")
    from_memory = in_memory.read(other, "forecast", {"train": pd.read_csv(other.train)}, encoding)
    for dataset in (other.read_again("forecast", encoding), from_memory):
        assert (dataset.categories, dataset.train[0].values[:, 0].tolist()) == (encoding.categories, [3, 0])
    assert other.read("forecast").categories == {"k": ("a", "b")}


def test_a_step_of_a_grid_takes_its_last_rows_category(table):
    dataset = table("t,k,x|0,a,1|1,c,3|2,b,5|3,,7|6,a,1", time="t", interval=2, categories="k").read("auto")
    np.testing.assert_array_equal(dataset.train[0].values, [[3, 2], [2, 6], [np.nan, np.nan], [1, 1]])


def test_a_table_may_have_no_numeric_feature_and_its_id_may_be_a_category(table):
    source = table("s,word,tag|1,the,D|1,cat,N|2,a,D", id="s", target="tag", categories=["word", "s"])
    dataset = replace(source, target_role="class").read("classification")
    assert dataset.features == ("word", "s")
    assert [one.values.tolist() for one in dataset.train] == [[[3, 1], [2, 1]], [[1, 2]]]
    with pytest.raises(UserError, match=r"data\.target"):
        replace(source, target=None).read("auto")


@pytest.mark.parametrize("features", [None, ["sky", "x"]])
def test_a_column_of_words_is_a_category_unless_there_are_to_be_none(table, features):
    source = table("sky,x|dry,1|wet,2|dry,3|wet,4", features=features)
    assert source.read("auto").categories == {"sky": ("dry", "wet")}
    with pytest.raises(UserError, match=r"data\.categories=") as error:
        replace(source, features=["sky", "x"], categories="none").read("auto")
    assert "data.missing" not in str(error.value)


def test_several_targets_of_yes_or_no_are_ones_and_zeros(table):
    dataset = table("x,a,b,c|1,Yes,TRUE,0|2,no,false,1.0|3,,true,1", target=["a", "b", "c"], target_role="class").read(
        "classification"
    )
    assert dataset.train[0].labels.tolist() == [[1, 1, 0], [0, 0, 1], [None, 1, 1]]
