"""Whatever `describe` advises is pasted as a shell would read it, until it advises no more."""

import re
import shlex
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.experiment.description import description_of

SETTINGS = re.compile(r"\b(?:set|with) ((?:(?:data|task)[\w.]*=(?:'[^']*'|[-%\w]+(?:\.\d+)?) ?)+)")
DAYS = pd.date_range("2023-01-02", periods=60, name="day")
LEVEL = np.random.default_rng(0).normal(10, 3, 60).round(1)


@cache
def defaults(source):
    invocation = compose("train", [f"data={source}"], None)
    return Config(invocation.values, invocation.choices)


def followed(file, *keys):
    """The settings that were advised, the last description, and the whole data as those settings read it."""
    typed, advised = dict(key.split("=") for key in keys), {}
    for _ in range(5):
        parsed = OverridesParser.create().parse_overrides([f"{key}={text}" for key, text in (typed | advised).items()])
        values = {one.key_or_group: one.value() for one in parsed}
        config = defaults(values.pop("data", "table")).changed(values | {"data.train": str(file)})
        try:
            description = description_of(config)
            remarks = description["warnings"] + description["notes"]
        except UserError as error:
            description, remarks = None, [str(error)]
        words = [word for remark in remarks for found in SETTINGS.findall(remark)[:1] for word in shlex.split(found)]
        if not (new := dict(word.split("=", 1) for word in words).items() - advised.items()):
            assert description is not None, remarks
            whole = {"data.valid_share": 0, "data.test_share": 0}
            return advised, description, config.changed(whole).source.read("forecast")
        advised |= dict(new)
    raise AssertionError(f"the advice has no end: {advised}")


def saved(tmp_path, frame):
    frame.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def times(sequence):
    return sequence.shown_times(np.arange(len(sequence))).tolist()


def test_a_marker_a_row_counter_and_bad_cells_are_each_left_out(tmp_path):
    cells = pd.Series(LEVEL, dtype=object)
    cells[[3, 30, 31]], cells[[5, 6, 20]] = -200, ["?0.4", "?0.7", "ERR"]
    frame = pd.DataFrame({"No": range(1, 61), "day": DAYS, "temp": cells})
    with pytest.raises(UserError, match=r"""data\.missing='\["-200","\?0\.4","\?0\.7","ERR"\]'"""):
        Table(train=str(saved(tmp_path, frame))).read("auto")
    _, description, dataset = followed(saved(tmp_path, frame))
    assert (description["warnings"], dataset.features) == ([], ("temp",))
    expected = pd.Series(LEVEL).mask(frame.index.isin([3, 30, 31, 5, 6, 20]))
    np.testing.assert_array_equal(dataset.train[0].values[:, 0], expected)


@pytest.mark.parametrize("shops", [["kiosk", "mall", "web"], [7, 8, 9]])
@pytest.mark.parametrize("keys", [[], ["data.time=day"]])
def test_rows_that_share_a_day_are_parted_by_their_shop_and_not_averaged(tmp_path, shops, keys):
    frame = pd.DataFrame({"day": DAYS[:20].repeat(3), "sales": LEVEL, "shop": shops * 20})
    _, description, dataset = followed(saved(tmp_path, frame), *keys)
    assert (description["warnings"], dataset.features) == ([], ("sales",))
    assert {one.id: one.values[:, 0].tolist() for one in dataset.train} == {
        str(shop): LEVEL[at::3].tolist() for at, shop in enumerate(shops)
    }


@pytest.mark.parametrize(
    ("rule", "columns", "keys"),
    [
        ("W-MON", {"year": "%G", "week": "%V"}, []),
        ("W-MON", {"reported": "Week %V %G"}, []),
        ("MS", {"Year": "%Y", "Month": "%m"}, []),
        ("D", {"year": "%Y", "month": "%m", "day": "%d"}, []),
        ("h", {"date": "%Y-%m-%d", "hr": "%H"}, []),
        ("h", {"Date": "%d.%m.%Y", "Time": "%H.%M.%S"}, []),
        ("MS", {"month": "%b-%y"}, []),
        ("MS", {"month": "%m/%Y"}, []),
        ("MS", {"month": "%Y%m"}, ["data.time=month"]),
        ("MS", {"month": "%m/%d/%Y"}, []),
        ("MS", {"month": "%d/%m/%Y"}, []),
        ("B", {"date": "%d %b %Y"}, []),
    ],
)
def test_the_advised_time_gives_each_step_its_date_and_a_lost_row_its_step(tmp_path, rule, columns, keys):
    dates = pd.date_range("2012-01-02", periods=200 if rule == "W-MON" else 60, freq=rule)
    frame = pd.DataFrame({name: dates.strftime(form) for name, form in columns.items()}).assign(cases=range(len(dates)))
    _, description, dataset = followed(saved(tmp_path, frame.drop(30)), *keys)
    assert (description["warnings"], dataset.features) == ([], ("cases",))
    assert times(dataset.train[0]) == [str(date) for date in dates]
    np.testing.assert_array_equal(dataset.train[0].values[:, 0], frame.cases.mask(frame.index == 30))


def test_a_tsf_file_is_no_table_but_an_arff_file_is(tmp_path):
    series = "".join(f"S{at}:{','.join(str(at + step) for step in range(12 + at))}\n" for at in range(3))
    (tmp_path / "a.tsf").write_text(f"@relation r\n@attribute name string\n@horizon 2\n@data\n{series}")
    advised, description, _ = followed(tmp_path / "a.tsf")
    assert advised == {"data": "ts", "task.horizon": "2", "data.test_steps": "2", "data.valid_steps": "2"}
    assert sum(split["steps"] for split in description["splits"].values()) == 12 + 13 + 14
    rows = "".join(f"{value},{value}\n" for value in LEVEL)
    (tmp_path / "a.arff").write_text(f"@relation r\n@attribute a numeric\n@attribute b numeric\n@data\n{rows}")
    assert followed(tmp_path / "a.arff")[2].train[0].values[:, 0].tolist() == LEVEL.tolist()


CASES = {
    "business_days.csv": (1, 60, "close", "1bd"),
    "category.csv": (1, 140, "weather rides temp", "1d"),
    "channels_first.npz:X data=npy": (30, 3000, "f0 f1", None),
    "dst_naive.csv": (1, 48, "n", "15min"),
    "evening.csv": (1, 40, "level", "1d"),
    "evening_dst.csv": (1, 30, "level", "1d"),
    "fridays.csv": (1, 30, "n", "7d"),
    "imbalance.csv": (1, 1500, "vib fault", 1),
    "intermittent.csv": (6, 840, "qty", "1d"),
    "known_future.csv": (1, 303, "promo sales", "1d"),
    "marker_minus_200.csv": (1, 60, "temp", "1d"),
    "months_missing.csv": (1, 60, "units", "1mo"),
    "multilabel.csv": (1, 120, "a b hot loud", 1),
    "orders.csv": (1, 66, "qty", "3h"),
    "quarters.csv": (1, 40, "gdp", "1q"),
    "r_row_names.txt": (1, 30, "kw", "1d"),
    "rising_price.csv": (1, 400, "price", "1d"),
    "row_counter.csv": (1, 60, "pm", "1d"),
    "row_per_series.csv": (20, 700, "value", None),
    "scales.csv": (4, 560, "sales", "1d"),
    "three_bad_cells.csv": (1, 40, "low", "1d"),
    "three_row_header.csv": (1, 30, "Close High Volume", "1bd"),
    "three_series.tsf": (12, 144, "f0", None),
    "wide_late_column.csv": (1, 60, "north south", "1d"),
    "year_week.csv": (1, 104, "cases", "7d"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_advice_on_files_that_once_went_wrong_ends_in_the_right_data(shared_data, case):
    name, *keys = case.split()
    file, (sequences, steps, features, interval) = shared_data.parent / "cases" / name, CASES[case]
    _, description, dataset = followed(file, *keys)
    assert [one for one in description["warnings"] if "the clock went back" not in one] == []
    assert (len(dataset.train), sum(split["steps"] for split in description["splits"].values())) == (sequences, steps)
    assert {*description["features"], *description.get("categories", ())} == set(features.split())
    assert description["facts"].get("usual_interval") == interval
    if file.suffix == ".csv" and name not in ("orders.csv", "row_per_series.csv", "three_row_header.csv"):
        for feature, found in description["features"].items():  # no value was lost, or averaged with another
            column = pd.to_numeric(pd.read_csv(file)[feature], errors="coerce").replace(-200, np.nan)
            read = np.concatenate([one.values[:, dataset.features.index(feature)] for one in dataset.train])
            assert sorted(read[~np.isnan(read)]) == sorted(column.dropna())
            assert found["mean"] == pytest.approx(column.mean())
