"""Months, quarters, weeks, business days and time zones: read rightly, put on a grid, and given back."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

from seqexp.data.dataset import Sequence
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.tasks import NextStep

WHOLE = {"valid_share": 0, "test_share": 0}


@pytest.fixture
def read(tmp_path):
    def read(frame, parquet=False, **settings):
        file = tmp_path / ("log.parquet" if parquet else "log.csv")
        frame.to_parquet(file) if parquet else frame.to_csv(file, index=False)
        return Table(train=str(file), **{"time": "t"} | WHOLE | settings).read("forecast")

    return read


def counted(times):
    return pd.DataFrame({"t": times, "x": np.arange(len(times), dtype=float)})


def shown(sequence, ahead=0):
    return sequence.shown_times(np.arange(len(sequence) + ahead)).tolist()


def written(times):
    return [str(time) for time in times]


OFFSETS = {
    "15min": ["15min"],
    "1h": ["h"],
    "6h": ["6h"],
    "1d": ["D"],
    "1bd": ["B"],
    "7d": ["W-MON", "W-FRI", "W-SUN"],
    "14d": ["2W-THU"],
    "28d": ["4W-SAT"],
    "1mo": ["MS", "ME", "BMS", "BME", "same day"],
    "1q": ["QS", "QE", "QS-FEB", "BQE"],
    "1y": ["YS", "YE", "YE-JUN"],
}
ZONES = [None, "UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("interval", OFFSETS)
def test_a_regular_series_keeps_its_times_through_gaps_and_past_its_end(read, interval, zone):
    rng = np.random.default_rng([list(OFFSETS).index(interval), ZONES.index(zone)])
    for offset, clock in itertools.product(OFFSETS[interval], ["00:00", "20:00", "23:45"]):
        changing = ["2021-03-13", "2021-03-27", "2021-04-03", "2021-10-02", "2021-10-30", "2021-11-06"]
        start, steps = f"{rng.choice(changing[:3] if interval == '1y' else changing)} {clock}", 40
        if interval in ("15min", "1h", "6h"):
            times = pd.date_range(start, periods=steps + 30, freq=offset, tz=zone)
        elif offset == "same day":
            times = pd.DatetimeIndex(
                [pd.Timestamp(start) + pd.DateOffset(months=n) for n in range(steps + 30)], tz=zone
            )
        else:
            times = pd.date_range(start, periods=steps + 30, freq=offset).tz_localize(zone)
        lost = rng.choice(np.arange(1, steps - 1), 4, replace=False)
        frame, typed = counted(times[:steps]), bool(rng.integers(2))
        case = f"{offset} from {start}, {'Parquet' if typed else 'CSV'}"

        def comparable(texts, typed=typed):  # text does not tell when the clock changes in a gap, or after its end
            ends = slice(None) if typed or zone is None else slice(19)
            if typed or zone is None or interval not in ("15min", "1h", "6h"):
                return [text[ends] for text in texts]
            return pd.to_datetime(texts, utc=True).tolist()

        dataset = read(frame.drop(lost), typed, interval="none")
        assert dataset.facts["usual_interval"] == interval, case
        assert shown(dataset.train[0]) == written(frame.t.drop(lost)), case
        assert comparable(shown(dataset.train[0], 30)[-30:]) == comparable(written(times[steps:])), case

        dataset = read(frame.drop(lost), typed)
        assert (dataset.decided["interval"], dataset.decided["closed"]) == (interval, []), case
        (sequence,) = dataset.train
        assert not dataset.warnings, case
        np.testing.assert_array_equal(sequence.values[:, 0], frame.x.mask(frame.index.isin(lost)), case)
        assert np.delete(shown(sequence), lost).tolist() == written(frame.t.drop(lost)), case
        assert comparable(shown(sequence, 30)) == comparable(written(times)), case


def test_each_series_keeps_its_own_anchor_and_zone(read):
    own = {
        "a": pd.date_range("2024-01-05 09:00", periods=30, freq="W-FRI", tz="Europe/Berlin"),
        "b": pd.date_range("2024-01-02 21:00", periods=30, freq="W-TUE", tz="America/Chicago"),
    }
    frame = pd.concat(counted(written(times[:25])).assign(id=name) for name, times in own.items())
    for sequence in read(frame, id="id", interval="1w").train:
        assert shown(sequence, 5) == written(own[sequence.id])


def test_missing_months_get_their_steps(read):
    months = pd.period_range("2018-01", periods=60, freq="M")
    frame = counted(months.astype(str)).drop([14, 40])
    (sequence,) = read(frame).train
    assert shown(sequence) == written(months.to_timestamp())
    assert np.flatnonzero(np.isnan(sequence.values)).tolist() == [14, 40]


QUARTERS = pd.period_range("2012Q1", periods=40, freq="Q")


@pytest.mark.parametrize(
    "columns",
    [
        *({"t": QUARTERS.strftime(form)} for form in ("%YQ%q", "%Y-Q%q", "%Y q%q", "Q%q %Y", "Q%q/%Y")),
        {"year": QUARTERS.year, "quarter": QUARTERS.quarter},
        {"Qtr": QUARTERS.quarter, "Year": QUARTERS.year},
        {"year": QUARTERS.year, "period": QUARTERS.quarter},
        {"year": QUARTERS.year, "quarter": QUARTERS.strftime("Q%q")},
    ],
)
def test_quarters_are_times_however_they_are_written(read, columns):
    dataset = read(pd.DataFrame(columns).assign(x=1.5), time=list(columns))
    assert (dataset.facts["usual_interval"], dataset.warnings) == ("1q", [])
    assert shown(dataset.train[0]) == written(QUARTERS.to_timestamp())


def test_a_year_beside_a_week_is_a_time(read):
    mondays = pd.date_range("2019-12-30", periods=110, freq="W-MON")  # 2020 has 53
    parts = mondays.isocalendar().assign(x=1.5, t=mondays.strftime("%G-W%V"))
    for time in (["year", "week"], "t"):
        assert shown(read(parts, time=time, features="x").train[0]) == written(mondays)
    early = read(parts[:10], time=["year", "week"], features="x")
    assert shown(early.train[0]) == written(mondays[:10])  # they could be months, but for the name
    with pytest.raises(UserError, match=r'line 3.*"2021W54"'):
        read(pd.DataFrame({"year": 2021, "week": [52, 54], "x": 1}), time=["year", "week"])


def test_weeks_that_begin_on_sunday_or_count_from_zero_are_regular(read):
    reported = pd.DataFrame({"year": [2014, 2014, 2015], "week": [52, 53, 1], "x": 1})
    days = [time[:10] for time in shown(read(reported, time=["year", "week"]).train[0])]
    assert days == ["2014-12-21", "2014-12-28", "2015-01-04"]
    zero = pd.DataFrame({"year": 2021, "week": [0, 1, 2], "x": 1})
    with pytest.raises(UserError, match=r"data\.time_format='%Y %W'"):
        read(zero, time=["year", "week"])
    assert shown(read(zero, time=["year", "week"], time_format="%Y %W").train[0])[1] == "2021-01-04 00:00:00"


@pytest.mark.parametrize(("freq", "interval"), [("M", "1mo"), ("Q", "1q"), ("W", "7d"), ("D", "1d"), ("h", "1h")])
def test_periods_are_dated_by_their_starts(freq, interval):
    periods = pd.period_range("2024-01-01", periods=20, freq=freq)
    dataset = Table(time="t", **WHOLE).read("forecast", train=counted(periods))
    assert (dataset.facts["usual_interval"], shown(dataset.train[0])) == (interval, written(periods.to_timestamp()))


@pytest.mark.parametrize(("numbers", "interval"), [([2019, 2020, 2022], "1y"), ([201911, 201912, 202002], "1mo")])
def test_numbers_are_years_or_months_on_such_a_grid(read, numbers, interval):
    np.testing.assert_array_equal(read(counted(numbers), interval=interval).train[0].values[:, 0], [0, 1, np.nan, 2])


def test_a_date_and_an_hour_in_two_columns_are_a_time(read):
    times = pd.date_range("2011-01-12", periods=72, freq="h")
    for days in ([f"{time.month}/{time.day}/11" for time in times], times.strftime("%Y-%m-%d")):
        dataset = read(pd.DataFrame({"day": days, "hr": times.hour, "x": 1.5}), time=["day", "hr"])
        assert shown(dataset.train[0]) == written(times)


def test_business_days_are_regular_and_a_holiday_is_a_missing_step(read):
    frame = counted(pd.bdate_range("2024-01-01", periods=60))
    assert (read(frame).facts["usual_interval"], read(frame).warnings) == ("1bd", [])
    assert len(read(frame.drop(10)).train[0]) == 60


@pytest.mark.parametrize(("interval", "rule"), [("1d", "D"), ("1bd", "B"), ("1mo", "MS"), ("1q", "QS"), ("6h", "6h")])
@pytest.mark.parametrize("aggregate", ["mean", "sum", "last"])
def test_a_steps_rows_are_joined_as_pandas_joins_them_in_their_own_zone(read, interval, rule, aggregate):
    rng = np.random.default_rng(0)
    days = 30 if interval == "6h" else 400  # pandas' bins of hours leave the local clock when it changes
    times = pd.Timestamp("2023-01-02", tz="America/New_York") + pd.to_timedelta(
        np.sort(rng.choice(24 * days, days * 3, False)), "h"
    )
    times = times[times.hour % 6 < 4] if interval == "6h" and aggregate != "sum" else times  # none is merely early
    frame = counted(times)
    expected = frame.set_index("t").x.resample(rule).agg(aggregate)
    if aggregate == "sum" and interval in ("1mo", "1q"):  # the rows end on 5 February
        expected = expected[:-1]
    (sequence,) = read(frame, True, interval=interval, aggregate=aggregate).train
    np.testing.assert_allclose(sequence.values[:, 0], expected)
    assert shown(sequence) == written(expected.index)


def test_orders_add_up_to_days_and_a_day_without_any_is_zero(read):
    times = [day + pd.Timedelta(hours=hour) for day in pd.bdate_range("2023-01-02", periods=10) for hour in (9, 11, 23)]
    frame = pd.DataFrame({"t": times, "qty": 2.0})
    dataset = read(frame, interval="1d", aggregate="sum")
    assert (dataset.train[0].values[:, 0].tolist(), dataset.warnings) == ([6] * 5 + [0, 0] + [6] * 5, [])
    with pytest.raises(UserError, match=r"data\.interval"):
        read(frame, aggregate="sum")


def test_a_daily_reading_in_the_evening_keeps_its_day_though_its_clock_jitters(read):
    days = pd.date_range("2024-03-01", periods=40)
    for hour in (16.8, 20, 24):
        times = days + pd.to_timedelta(60 * hour + np.random.default_rng(0).integers(-9, 10, 40), "min")
        (sequence,) = read(counted(times), interval="1d").train
        assert sequence.values[:, 0].tolist() == list(range(40))
        assert shown(sequence) == written(days + pd.Timedelta(days=hour // 24))


def test_readings_at_fixed_local_hours_follow_the_clock(read):
    times = pd.date_range("2024-03-25 08:00", periods=30, freq="12h").tz_localize("Europe/Berlin")
    assert shown(read(counted(times[:25]), interval="12h").train[0], 5) == written(times)


@pytest.mark.parametrize("interval", [None, "15min", "1h"])
def test_an_hour_that_the_clock_repeats_keeps_the_files_order(read, interval):
    times = pd.date_range("2024-10-26 20:00", periods=48, freq=interval or "15min", tz="Europe/Berlin")
    dataset = read(counted(times.tz_localize(None)), interval=interval)
    assert dataset.train[0].values[:, 0].tolist() == list(range(48))
    assert shown(dataset.train[0]) == written(times.tz_localize(None))
    assert any("2024-10-27 02:00:00" in note for note in dataset.notes)


def test_rows_that_are_merely_out_of_order_at_night_are_sorted(read):
    frame = counted(pd.date_range("2024-10-27 01:00", periods=12, freq="15min"))
    dataset = read(frame.iloc[[0, 1, 2, 3, 5, 6, 7, 4, 8, 9, 10, 11]])
    assert (dataset.train[0].values[:, 0].tolist(), dataset.warnings) == (list(range(12)), [])


def irregular(kind):
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-01-01")
    minutes = {
        "jitter and holes": np.delete(60 * np.arange(300) + rng.normal(0, 2, 300), rng.choice(300, 40)),
        "outages": np.r_[0:100, 5000:5100, 9000:9100],
        "opening hours": [60 * (24 * day + hour) for day in range(20) for hour in range(9, 16)],
        "events": np.sort(rng.uniform(0, 50_000, 300)),
    }[kind]
    return start + pd.to_timedelta(minutes, "min").round("s")


@pytest.mark.parametrize("numbers", [False, True])
@pytest.mark.parametrize("kind", ["jitter and holes", "outages", "opening hours", "events"])
def test_uneven_times_get_a_grid_that_loses_no_row_or_a_refusal_that_names_one(read, kind, numbers):
    times = irregular(kind)
    frame = counted((times - times[0]) / pd.Timedelta("1h") if numbers else times)
    keys = {}
    if kind in ("outages", "events") or (kind == "opening hours" and numbers):
        with pytest.raises(UserError) as error:
            read(frame, target="x")
        wanted = "interval|aggregate" if kind == "events" else "interval|max_gap"
        keys = dict(re.findall(rf"data\.({wanted})=(?!none)(\w+(?:\.\d+)?)", str(error.value)))
    dataset = read(frame, target="x", **keys)
    assert not dataset.warnings
    values = np.concatenate([sequence.values[:, 0] for sequence in dataset.train])
    assert np.isnan(values).mean() < 0.5
    assert np.nansum(values) == frame.x.sum()
    if kind != "events":
        assert values[~np.isnan(values)].tolist() == frame.x.tolist()


def test_a_short_new_input_goes_on_at_the_training_datas_interval():
    source = Table(time="t", **WHOLE)
    encoding = NextStep().fit(source.read("forecast", train=counted(pd.bdate_range("2024-01-01", periods=30))))
    for days in (["2024-03-08"], ["2024-03-07", "2024-03-08"]):
        assert shown(source.read_input(counted(days), encoding)[0], 1)[-1] == "2024-03-11 00:00:00"


def test_numbers_and_a_users_own_times_go_on_too(read):
    assert shown(read(counted([10, 20, 40, 50])).train[0], 2) == [10, 20, 30, 40, 50, 60, 70]
    assert shown(read(counted([0.1, 0.2, 0.3])).train[0], 4)[3:] == [0.4, 0.5, 0.6, 0.7]
    own = Sequence("own", np.zeros((3, 1)), times=np.array(["2023-11-30", "2023-12-31", "2024-01-31"], "M8[D]"))
    assert shown(own, 2)[3:] == ["2024-02-29 00:00:00", "2024-03-31 00:00:00"]
    assert shown(Sequence("one", np.zeros((1, 1)), times=own.times[:1]), 1) == ["2023-11-30 00:00:00", None]
