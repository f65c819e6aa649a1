"""The grid that a table gets with no key for it: its steps, what they hold, their season and the times that follow."""

import shlex

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.examples.sensors import sensor_log
from seqexp.runs.migrate import may_have_misread
from seqexp.tasks import Classification, NextStep
from seqexp.tasks.forecast.seasonality import calendar_seasons

WHOLE = {"valid_share": 0, "test_share": 0}
SPELLINGS = [("date", "sales", ",", None), ("Zeitpunkt", "Umsatz", ";", "%d.%m.%Y %H:%M")]


@pytest.fixture(params=SPELLINGS, ids=["iso", "german"])
def read(request, tmp_path):
    """Writes times and values as a table, and reads it for a forecast. The decisions must read it alike again."""
    time, value, separator, form = request.param

    def read(times, values=None, others=(), **keys):
        values = np.arange(len(times), dtype=float) if values is None else values
        frame = pd.DataFrame({time: times, value: values, **dict(others)})
        frame.to_csv(tmp_path / "t.csv", sep=separator, date_format=form, index=False)
        keys = {"time": time, "target": value, "target_role": "series"} | WHOLE | keys
        dataset = Table(train=str(tmp_path / "t.csv"), **keys).read("auto")
        again = Table(train=str(tmp_path / "t.csv"), **keys | dataset.decided).read("auto")
        for one, other in zip(dataset.train, again.train, strict=True):
            np.testing.assert_array_equal(one.values, other.values)
            assert shown(one, 3) == shown(other, 3)
        assert not dataset.warnings
        return dataset

    return read


def shown(sequence, ahead=0):
    return sequence.shown_times(np.arange(len(sequence) + ahead)).tolist()


def written(times):
    return [str(time) for time in times]


def values(dataset):
    (sequence,) = dataset.train
    return sequence.values[:, 0]


def offered(error):
    """The settings that a refusal offers, as a shell and Hydra read them."""
    words = [word.rstrip(".,") for word in shlex.split(str(error.value).replace("'s ", " ")) if "=" in word]
    return [(one.key_or_group, one.value()) for one in OverridesParser.create().parse_overrides(words)]


def receipts(days=84, seed=0):
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2024-01-01", periods=days)
    counts = np.where(dates.day_of_week < 5, 4, 8)
    return (dates.repeat(counts) + pd.to_timedelta(rng.integers(9 * 60, 18 * 60, counts.sum()), "min")).sort_values()


@pytest.mark.parametrize(
    ("rule", "interval", "seasons"), [("D", "1d", [7]), ("h", "1h", [24, 168]), ("MS", "1mo", [12])]
)
def test_absent_rows_are_missing_steps_and_do_not_shift_the_season(read, rule, interval, seasons):
    times, lost = pd.date_range("2003-01-01", periods=200, freq=rule), [150, 190, 191]
    dataset = read(times.delete(lost), np.delete(np.arange(200.0), lost))
    assert (dataset.decided["interval"], dataset.decided["closed"]) == (interval, [])
    np.testing.assert_array_equal(values(dataset), np.where(np.isin(np.arange(200), lost), np.nan, np.arange(200)))
    assert (shown(dataset.train[0]), calendar_seasons(dataset.train)) == (written(times), seasons)
    assert len(read(times.delete(lost), interval="none").train[0]) == 197


def test_the_sensor_log_is_hourly_through_its_jitter_and_outages():
    dataset = Table(id="machine", time="ts", target="load", **WHOLE).read("auto", train=sensor_log(4, 30))
    assert (dataset.decided["interval"], dataset.decided["closed"]) == ("1h", [])
    assert {len(sequence) for sequence in dataset.train} == {720}


OPEN = {
    "office hours": ("h", lambda t: (t.hour >= 9) & (t.hour < 18), ["18:00-09:00"], [9, 63]),
    "no sundays": ("D", lambda t: t.day_of_week != 6, ["sun"], [6]),
    "sunday to thursday": ("D", lambda t: ~t.day_of_week.isin([4, 5]), ["fri", "sat"], [5]),
    "monday to thursday": ("D", lambda t: t.day_of_week < 4, ["fri"], [4]),
    "three days a week": ("D", lambda t: t.day_of_week.isin([0, 2, 4]), ["tue", "thu", "sat", "sun"], [3]),
    "a bar": ("h", lambda t: (t.hour >= 18) | (t.hour < 2), ["02:00-18:00"], [8, 56]),
    "a lunch break": (
        "30min",
        lambda t: t.hour.isin([8, 9, 10, 11, 14, 15]) & (t.day_of_week < 5),
        ["sat", "sun", "12:00-14:00", "16:00-08:00"],
        [12, 60],
    ),
    "short saturdays": (
        "h",
        lambda t: (t.hour >= 9) & (t.hour < np.where(t.day_of_week == 5, 13, 18)) & (t.day_of_week < 6),
        ["sun", "18:00-09:00", "sat 13:00-18:00"],
        [49],
    ),
}


@pytest.mark.parametrize("kind", OPEN)
def test_closed_times_are_no_steps_in_the_past_or_the_future(read, kind):
    rule, is_open, closed, seasons = OPEN[kind]
    times = pd.date_range("2024-01-03", "2024-05-01", freq=rule)
    times = times[is_open(times)]
    steps = len(times) * 3 // 4
    dataset = read(times[:steps].delete(20))
    assert (dataset.decided["closed"], calendar_seasons(dataset.train)) == (closed, seasons)
    assert shown(dataset.train[0], len(times) - steps) == written(times)
    np.testing.assert_array_equal(values(dataset), np.insert(np.arange(steps - 1.0), 20, np.nan))


def test_opening_hours_follow_the_local_clock_when_it_changes():
    times = pd.date_range("2024-03-01 00:30", "2024-11-10", freq="h", tz="Europe/Berlin")
    times = times[(times.hour >= 9) & (times.hour < 16)]
    frame = pd.DataFrame({"t": times[:-150], "x": 1.5})
    dataset = Table(time="t", **WHOLE).read("auto", train=frame)
    assert (dataset.decided["closed"], shown(dataset.train[0], 150)) == (["16:00-09:00"], written(times))


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_are_lost_at_random_close_nothing(read, seed):
    for rule, count in (("D", 36), ("h", 80), ("h", 600)):
        times = pd.date_range("2024-01-13", periods=count, freq=rule)
        kept = np.r_[True, np.random.default_rng(seed).random(count - 2) > 0.2, True]
        assert len(read(times[kept]).train[0]) == count


def test_a_few_open_sundays_are_the_users_to_settle(read):
    days = pd.date_range("2023-01-02", periods=350)
    days = days[(days.day_of_week < 6) | (days == "2023-12-10")]
    with pytest.raises(UserError) as error:
        read(days)
    assert offered(error) == [("data.closed", ["sun"]), ("data.closed", [])]
    assert (len(read(days, closed=["Sunday"]).train[0]), len(read(days, closed=[]).train[0])) == (300, 349)


@pytest.mark.parametrize(
    "keys",
    [{"closed": ["someday"]}, {"closed": "25:00-09:00"}, {"closed": "00:00-24:00"}]
    + [{"closed": "sun", "interval": interval} for interval in ("1mo", "none")],
)
def test_closed_times_that_cannot_be_are_refused(read, keys):
    with pytest.raises(UserError, match=r"data\.closed"):
        read(pd.date_range("2024-01-01", periods=90), **keys)


def test_a_later_file_keeps_the_runs_closed_times_however_short_it_is():
    times = pd.date_range("2024-01-01", periods=28 * 24, freq="h")
    frame = pd.DataFrame({"t": times, "x": 1.5})[(times.hour >= 9) & (times.hour < 18) & (times.day_of_week < 6)]
    dataset = Table(time="t", **WHOLE).read("auto", train=frame)
    (sequence,) = Table(time="t", **dataset.decided).read_input(frame[-1:], NextStep().fit(dataset))
    assert shown(sequence, 1) == ["2024-01-27 17:00:00", "2024-01-29 09:00:00"]


def test_a_later_file_at_a_slower_pace_is_refused():
    hours, days = (pd.DataFrame({"t": pd.date_range("2024-01-01", periods=60, freq=rule), "x": 1.5}) for rule in "hD")
    for keys in ({}, {"interval": "none"}):
        dataset = Table(time="t", **WHOLE | keys).read("auto", train=hours)
        with pytest.raises(UserError, match=r"data\.interval=1d"):
            Table(time="t", **keys | dataset.decided).read_input(days, NextStep().fit(dataset))


@pytest.mark.parametrize("days", [(1, 15), (1, 16), (15, 31), (5, 20)])
def test_twice_a_month_keeps_its_days(read, days):
    months = pd.date_range("2019-01-01", periods=40, freq="MS")
    times = pd.DatetimeIndex([month.replace(day=min(day, month.days_in_month)) for month in months for day in days])
    dataset = read(times[:61].delete(7))
    assert (dataset.decided["interval"], calendar_seasons(dataset.train)) == ("1sm", [24])
    assert shown(dataset.train[0], 19) == written(times)
    assert read(pd.date_range("2021-02-01", periods=40, freq="14D")).decided["interval"] == "14d"


def test_days_add_up_to_half_months_as_in_pandas(read):
    days = pd.date_range("2024-01-01", "2024-06-30")
    expected = pd.Series(1.0, days).resample("SMS").sum()
    dataset = read(days, np.ones(len(days)), interval="1sm", aggregate="sum")
    assert (values(dataset).tolist(), shown(dataset.train[0])) == (expected.tolist(), written(expected.index))


@pytest.mark.parametrize("form", ["%G%V", "%G-%V", "%G/%V"])
def test_week_numbers_go_on_into_the_next_year(read, form):
    mondays = pd.date_range("2018-01-01", periods=210, freq="W-MON")
    dataset = read(mondays[:209].strftime(form))
    assert (dataset.decided["time_format"], shown(dataset.train[0], 1)) == (form, written(mondays))
    assert shown(dataset.train[0], 1)[-1] == "2022-01-03 00:00:00"


def test_numbers_are_months_or_seconds_where_they_can_hardly_be_counts(read):
    months = pd.date_range("2018-01-01", periods=30, freq="MS")
    assert shown(read(months.strftime("%Y%m")).train[0]) == written(months)
    assert shown(read(1706724000 + 3600 * np.arange(30)).train[0])[0] == "2024-01-31 18:00:00"
    assert shown(read(200001 + np.arange(40)).train[0], 1)[-1] == 200041
    assert shown(read(months.strftime("%Y%m"), interval="none").train[0])[0] == 201801
    with pytest.raises(UserError, match="line 5"):
        read(["2018-01", "2018-02", "2018-03", "2018-14", "2018-05"])


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%y"])
def test_the_firsts_of_months_are_not_read_as_days_of_january(read, form):
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    dataset = read(months.strftime(form))
    assert (dataset.decided["time_format"], shown(dataset.train[0])) == (form, written(months))
    with pytest.raises(UserError, match=r"data\.time_format='%.*data\.time_format='%"):
        read(months[:12].strftime(form))
    named = Table(time="month", **WHOLE).read("auto", train=pd.DataFrame({"month": months[:12].strftime(form), "x": 1}))
    assert shown(named.train[0]) == written(months[:12])


def test_events_are_forecast_only_once_the_user_says_how_to_join_them(read):
    times = receipts()
    for keys in ({}, {"aggregate": "sum"}, {"interval": "1d"}):
        with pytest.raises(UserError) as error:
            read(times, **keys)
        assert ("data.aggregate", "sum") in offered(error)
        assert "interval" in keys or ("data.interval", "1d") in offered(error)
    amounts = np.full(len(times), 25.0)
    expected = ([100] * 5 + [200] * 2) * 12
    assert values(read(times, amounts, interval="1d", aggregate="sum")).tolist() == expected
    with pytest.raises(UserError, match=r"data\.aggregate=sum"):
        read(times.normalize())
    assert values(read(times.normalize(), amounts, aggregate="sum")).tolist() == expected
    assert read(times, amounts, interval="1h", aggregate="sum").decided["closed"] == ["18:00-09:00"]


def test_days_of_which_most_have_no_row_may_be_zeros_or_missing(read):
    days = pd.date_range("2024-01-01", periods=300)[np.random.default_rng(0).random(300) < 0.3]
    with pytest.raises(UserError) as error:
        read(days)
    assert {("data.interval", "1d"), ("data.aggregate", "sum")} <= set(offered(error))
    assert len(read(days, interval="1d").train[0]) == (days[-1] - days[0]).days + 1


def test_a_classifiers_events_keep_their_rows_in_the_order_of_time(read):
    times = receipts(20).unique()
    order = np.random.default_rng(0).permutation(len(times))
    dataset = read(times[order], order, {"kind": order % 2}, target="kind", target_role="class")
    assert (dataset.decided["interval"], values(dataset).tolist()) == ("none", list(range(len(times))))


@pytest.mark.parametrize("aggregate", ["auto", "max", "min"])
@pytest.mark.parametrize("classes", [(0, 1), ("running", "jammed")])
def test_a_step_keeps_the_rare_class(read, classes, aggregate):
    times = pd.date_range("2024-03-04", periods=1440, freq="min")
    faulty = (times.hour % 2 == 0) & (times.minute // 5 == 4)
    keys = {"target": "state", "target_role": "class", "interval": "1h", "aggregate": aggregate}
    dataset = read(times, times.minute, {"state": np.where(faulty, classes[1], classes[0])}, **keys)
    assert dataset.train[0].labels[:, 0].tolist() == [classes[1], classes[0]] * 12
    assert values(dataset).tolist() == [{"auto": 29.5, "max": 59, "min": 0}[aggregate]] * 24


def test_which_class_is_rare_rests_on_the_training_rows():
    times = pd.date_range("2024-03-04", periods=600, freq="min")
    frame = pd.DataFrame(
        {"t": times, "x": 1.5, "y": np.where(times.minute < np.where(times.hour < 4, 5, 55), "b", "a")}
    )
    keys = {"time": "t", "target": "y", "target_role": "class", "interval": "1h", "valid_share": 0, "test_steps": 6}
    dataset = Table(**keys).read("auto", train=frame)
    assert set(dataset.train[0].labels[:, 0]) == set(dataset.test[0].labels[:, 0]) == {"b"}
    dataset.classes = ("a", "b")
    (later,) = Table(**keys | dataset.decided).read_split(frame[300:], Classification().fit(dataset))
    assert set(later.labels[:, 0]) == {"b"}


@pytest.mark.parametrize("way", [1, -1])
def test_the_last_row_of_a_day_is_the_latest_also_in_a_file_that_runs_backwards(read, way):
    days = pd.date_range("2024-01-01", periods=90).repeat(3)
    accounts = {"account": np.tile(["a", "b"], 270)[::way]}
    dataset = read(days.repeat(2)[::way], np.arange(540.0)[::way], accounts, id="account", aggregate="last")
    assert [one.values[:, 0].tolist() for one in dataset.train] == [list(range(4, 540, 6)), list(range(5, 540, 6))]


@pytest.mark.parametrize(
    ("rows", "rule", "interval", "whole"),
    [
        (("2021-01-01", "2023-11-14", "D"), "MS", "1mo", slice(0, -1)),
        (("2021-01-02", "2021-11-29", "D"), "MS", "1mo", slice(1, -1)),
        (("2021-01-01", "2021-11-30", "D"), "MS", "1mo", slice(None)),
        (("2024-01-01", "2024-03-29", "B"), "MS", "1mo", slice(None)),  # March ends on a Sunday
        (("2024-01-01", "2024-05-30", "B"), "MS", "1mo", slice(0, -1)),
        (("2024-01-01", "2024-06-24", "W-MON"), "MS", "1mo", slice(None)),
        (("2024-01-13 07:00", "2024-01-29 23:00", "h"), "D", "1d", slice(1, None)),
    ],
)
def test_a_period_that_the_rows_only_partly_cover_is_left_out_of_sums(read, rows, rule, interval, whole):
    times = pd.date_range(*rows[:2], freq=rows[2])
    sums = pd.Series(10.0, times).resample(rule).sum()
    dataset = read(times, np.full(len(times), 10.0), interval=interval, aggregate="sum")
    assert (values(dataset).tolist(), shown(dataset.train[0])) == (sums[whole].tolist(), written(sums[whole].index))
    averaged = read(times, np.full(len(times), 10.0), interval=interval)
    assert (averaged.decided["aggregate"], values(averaged).tolist()) == ("mean", [10] * len(sums))


def test_events_that_stop_in_mid_month_leave_it_out_for_every_series(read):
    times = receipts(315)  # to 10 November
    shops = {"shop": np.where(np.arange(len(times)) % 50, "big", "small")}
    dataset = read(times, np.ones(len(times)), shops, id="shop", interval="1mo", aggregate="sum")
    assert [shown(one)[-1] for one in dataset.train] == ["2024-10-01 00:00:00"] * 2
    assert sum(one.values.sum() for one in dataset.train) == np.sum(times < "2024-11-01")


def test_a_month_whose_last_days_are_only_planned_has_no_sum(read):
    days = pd.date_range("2024-01-01", "2024-04-30")
    dataset = read(days, np.where(days < "2024-04-10", 1.0, np.nan), interval="1mo", aggregate="sum")
    np.testing.assert_array_equal(values(dataset), [31, 29, 31, np.nan])


@pytest.mark.parametrize("keys", [{}, {"interval": "1h"}, {"target": None, "target_role": "auto"}])
@pytest.mark.parametrize("stray", ["9999-01-01", "1970-01-01"])
def test_a_stray_date_is_refused_with_its_line(read, stray, keys):
    times = np.insert(np.datetime64("2024-01-01", "s") + np.arange(400).astype("m8[h]"), 200, stray)
    with pytest.raises(UserError, match=r"line 202\b.*data\.max_gap"):
        read(times, **keys)


def test_a_test_file_continues_its_series_across_closed_times():
    minutes = pd.date_range("2024-01-01", periods=6 * 1440, freq="min")
    frame = pd.DataFrame({"t": minutes, "x": 1.5})[minutes.hour == 9]
    (sequence,) = Table(time="t", valid_share=0).read("auto", train=frame[:300], test=frame[300:]).test
    assert (sequence.first + sequence.warmup, shown(sequence)[-61:]) == (300, written(frame.t[299:]))


@pytest.mark.parametrize(
    ("version", "interval", "aggregate", "expected"),
    [(2, "1mo", "sum", True), (2, "1mo", "mean", False), (2, "none", "sum", False), (3, "1mo", "sum", False)],
)
def test_only_an_earlier_release_may_have_misread_a_grid_that_it_did_not_average(
    version, interval, aggregate, expected
):
    data = {"time_format": None, "interval": interval, "aggregate": aggregate}
    assert (
        may_have_misread(version, {"data": data, "task": {"_target_": "seqexp.tasks.next_step.NextStep"}}) == expected
    )
