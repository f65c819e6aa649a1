"""Times that are spelled oddly, or only look like times: each is read rightly, or refused with keys that work."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.data.sources.table import Table
from seqexp.errors import UserError

Y = np.random.default_rng(0).normal(50, 9, 96).round(1)
DAYS = pd.date_range("2023-01-02", periods=96)
HOURS = pd.date_range("2024-01-20", periods=96, freq="h")
MONTHS = pd.date_range("2015-04", periods=96, freq="MS")
FRENCH = "janvier février mars avril mai juin juillet août septembre octobre novembre décembre"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


def read(path, frame, **keys):
    """All of a table's steps. Its stored decisions must read it in the same way."""
    frame.to_csv(path, index=False)
    keys = {"train": str(path), "target": "y", "target_role": "series", "valid_share": 0, "test_share": 0} | keys
    dataset = Table(**keys).read("forecast")
    again = Table(**keys | dataset.decided).read("forecast")
    np.testing.assert_array_equal(again.train[0].times, dataset.train[0].times)
    return dataset


def values(dataset):
    (one,) = dataset.train
    return one.values[:, dataset.features.index("y")].tolist()


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"Closing": 45000 + 7 * np.arange(96)}, {"time": "Closing", "time_format": "excel"}),
        ({"Fiscal Year": MONTHS.year, "Month": MONTHS.strftime("%b")}, {"time": ["Fiscal Year", "Month"]}),
        ({"Monat": MONTHS.month, "Jahr": MONTHS.year}, {"time": ["Jahr", "Monat"]}),
        ({"Mois": [f"{FRENCH.split()[day.month - 1]} {day.year}" for day in MONTHS]}, {"time": "Mois"}),
        ({"Date": DAYS.strftime("%d-%b")}, {"time": "Date", "time_format": "%d-%b"}),
    ],
)
def test_an_unknown_time_that_runs_backwards_is_refused_with_keys_that_read_it_forwards(path, columns, keys):
    frame = pd.DataFrame(columns).assign(y=Y)
    assert values(read(path, frame)) == values(read(path, frame[::-1], **keys)) == Y.tolist()
    with pytest.raises(UserError, match=r"data\.time=none") as refusal:
        read(path, frame[::-1])
    pasted = shlex.split(re.search(r"set (data\.time=.*?)\. ", str(refusal.value))[1])
    decided = seqexp.describe_data(["data=table", f"data.train={path}", "data.target=y", *pasted])["decided"]
    assert decided["interval"] == read(path, frame[::-1], **keys).decided["interval"] != "none"


def test_the_decided_line_says_that_no_time_was_found():
    frame = pd.DataFrame({"y": Y, "left": np.arange(96)[::-1]})
    assert "data.time=none" in seqexp.describe_data([], train=frame)["notes"][0]
    assert "data.time=none" not in seqexp.describe_data([], train=frame.assign(date=DAYS))["notes"][0]


@pytest.mark.parametrize("months", [MONTHS.month, MONTHS.strftime("%b")])
def test_fiscal_years_are_not_sorted_as_the_calendars(path, months):
    frame = pd.DataFrame({"Year": 2015 + np.arange(96) // 12, "Month": months, "y": Y})
    with pytest.raises(UserError, match=r"data\.time=none"):
        read(path, frame)
    assert values(read(path, frame, time="none")) == values(read(path, frame.assign(Year=MONTHS.year))) == Y.tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"Datum": HOURS.strftime("%d.%m.%Y"), "Beginn": HOURS.strftime("%H:%M Uhr")},
        {"Date": HOURS.date, "Slot": [f"{hour:02}:00-{hour + 1:02}:00" for hour in HOURS.hour]},
        {"Date": HOURS.date, "Wait": [f"0:{at % 60:02}" for at in range(96)], "Time": HOURS.time},
        {"date": HOURS.strftime("%Y%m%d"), "time": 100 * HOURS.hour},
        {"YEAR": HOURS.year, "MO": HOURS.month, "DY": HOURS.day, "HR": HOURS.hour},
        *({"DateTime": (45311 + np.arange(96) / 24).round(places)} for places in (3, 5, 6, 8)),
    ],
)
def test_hours_are_one_series_however_they_are_written(path, columns):
    dataset = read(path, pd.DataFrame(columns).assign(y=Y))
    assert (values(dataset), list(dataset.train[0].times)) == (Y.tolist(), list(HOURS))


def test_an_offset_is_no_end_of_a_span(path):
    frame = pd.DataFrame({"Date": HOURS.date, "Time": HOURS.strftime("%H:%M-09:00"), "y": Y})
    assert values(dataset := read(path, frame)) == Y.tolist()
    assert dataset.decided["interval"] == "1h"


def test_a_row_for_each_day_and_a_column_for_each_hour_is_one_series(path):
    frame = pd.DataFrame(Y.reshape(4, 24), HOURS[::24].strftime("%d/%m/%Y"), HOURS[:24].strftime("%H:%M"))
    (one,) = read(path, frame.reset_index(names="Date")[::-1], target="value").train
    assert (one.values[:, 0].tolist(), list(one.times)) == (Y.tolist(), list(HOURS))


@pytest.mark.parametrize("stores", [1, 2])
def test_a_duration_is_not_joined_to_a_date_that_has_one_row(path, stores):
    frame = pd.DataFrame({"Date": DAYS[: 96 // stores].repeat(stores), "store": np.arange(96) % stores, "y": Y})
    dataset = read(path, frame.assign(Downtime=[f"{7 * at % 40}:{at % 60:02}" for at in range(96)]))
    assert (dataset.decided["time"], dataset.decided["interval"], len(dataset.train)) == ("Date", "1d", stores)


def test_a_format_with_hours_takes_the_time_of_day_of_daily_rows(path):
    frame = pd.DataFrame({"Date": DAYS.strftime("%d/%m/%Y"), "Read at": "09:00", "y": Y})
    assert read(path, frame, time_format="%d/%m/%Y %H:%M").train[0].times[0] == np.datetime64("2023-01-02T09:00")


def test_a_variable_and_not_its_unit_names_the_series(path):
    frame = pd.DataFrame({"at": HOURS[:48].repeat(2), "unit": ["C", "hPa"] * 48, "what": ["temp", "air"] * 48, "y": Y})
    assert read(path, frame).decided["id"] == "what"


def test_batches_are_series(path):
    assert len(read(path, pd.DataFrame({"Batch No": 700 + np.arange(96) // 24, "at": HOURS, "y": Y})).train) == 4
