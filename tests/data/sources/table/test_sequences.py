"""From a table's rows to sequences: ids, times, missing values, the grid, the splits and later files."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from seqexp.data.encoding import Encoding
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.tasks import Classification, NextStep, Regression
from seqexp.tasks.auto import Auto

WHOLE = {"valid_share": 0, "test_share": 0}
NAN = np.nan


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(rows, name="logs.csv"):
    """Rows are given on one line, divided by bars."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(rows.replace("|", "\n") + "\n", "utf-8")
    return name


def read(rows, role="auto", **settings):
    return Table(train=write(rows), target_role=role, **WHOLE | settings).read("auto")


def firsts(sequences):
    return {sequence.id: sequence.values[:, 0].tolist() for sequence in sequences}


def plant(hours=100):
    """Machine b starts late, and c stops early. The value tells the hour."""
    spans = {"a": range(hours), "b": range(hours // 2, hours), "c": range(hours // 2)}
    rows = [
        (name, pd.Timestamp("2024-01-01") + pd.Timedelta(hours=at), float(at)) for name in spans for at in spans[name]
    ]
    return pd.DataFrame(rows, columns=["id", "ts", "x"])


def scored_targets(sequences, task):
    windows = task.scoring_windows(sequences, size=4, rows=32)
    targets = np.concatenate([task.encoding.target_scale.undo(window.scored_targets).ravel() for window in windows])
    return sorted(targets[~np.isnan(targets)].round(3).tolist())


def test_interleaved_rows_are_grouped_and_sorted_as_dates():
    dataset = read("m,ts,x|b,01/02/2024,4|a,02/02/2024,2|b,31/01/2024,3|a,15/01/2024,1", id="m", time="ts")
    assert firsts(dataset.train) == {"a": [1, 2], "b": [3, 4]}
    assert str(dataset.train[1].times[1]).startswith("2024-02-01")


def test_dates_whose_order_depends_on_a_guess_ask_for_the_format():
    rows = "ts,x|01/02/2024,1|02/01/2024,2|03/03/2024,3"
    with pytest.raises(UserError, match=r"line 2.*data.time_format='%d/%m/%Y' or data.time_format='%m/%d/%Y'"):
        read(rows, time="ts")
    assert firsts(read(rows, time="ts", time_format="%d/%m/%Y").train) == {"logs": [2, 1, 3]}
    assert firsts(read(rows, time="ts", time_format="%m/%d/%Y").train) == {"logs": [1, 2, 3]}


def test_a_guess_that_keeps_the_order_never_makes_a_grid():
    rows = "ts,x|01/02/2024,1|02/02/2024,2|03/02/2024,3"
    assert firsts(read(rows, time="ts", interval="none").train) == {"logs": [1, 2, 3]}
    for interval in ("auto", "1d"):
        with pytest.raises(UserError, match=r"data\.time_format"):
            read(rows, time="ts", interval=interval)


@pytest.mark.parametrize("rows", ["01/02/2024,1|01/03/2024,2|01/04/2024,3", "2/1/2024,1|3/1/2024,2|4/1/2024,3"])
def test_an_interval_of_months_settles_which_part_is_the_month(rows):
    dataset = read(f"ts,x|{rows}", time="ts", interval="1mo")
    assert dataset.train[0].times.astype("M8[D]").astype(str).tolist() == ["2024-02-01", "2024-03-01", "2024-04-01"]
    with pytest.raises(UserError, match=r"data.time_format"):
        read(f"ts,x|{rows}", time="ts", interval="1day")


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        ("Date,Time,x|31/01/2024,18.00.00,2|30/01/2024,06.00.00,1", {"time": ["Date", "Time"]}),
        ("y,m,d,h,x|2024,1,31,18,2|2024,1,30,6,1", {"time": ["y", "m", "d", "h"]}),
        ("t,x|1706724000,2|1706594400,1", {"time": "t", "time_format": "unix"}),
        ("t,x|24/01/31 6 PM,2|24/01/30 6 AM,1", {"time": "t", "time_format": "%y/%m/%d"}),
        ("t,x|18h 031 2024,2|06h 030 2024,1", {"time": "t", "time_format": "%Hh %j %Y"}),
        ("t,x|45322.75,2|45321.25,1", {"time": "t", "time_format": "excel"}),
        ("t,x|2024-01-31T13:00-05:00,2|2024-01-30T02:00-04:00,1", {"time": "t"}),
        ("t,x|31/01/2024 2:30 PM -0330,2|30/01/2024 08:00 GMT+02,1", {"time": "t"}),
    ],
)
def test_times_come_from_several_columns_counts_and_zones(rows, settings):
    (sequence,) = read(rows, **settings).train
    assert sequence.times.astype("M8[h]").astype(str).tolist() == ["2024-01-30T06", "2024-01-31T18"]
    assert sequence.values.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("t,x|2024-01-30,1|2024-02-30,2|2024-03-01,3", {}, 'line 3, column "t": "2024-02-30"'),
        ("t,x|2024-01-30,1|,2|2024-03-01,3", {}, 'line 3, column "t"'),
        ("t,x|2024-01-30 10:00,1|2024-01-30 11:00Z,2", {}, "line 3.*11:00Z"),
        ("t,x|13/01/2024,1|14/01/2024,1|01/15/2024,2", {}, "line 4"),
        ("t,x|28/02/24,1|30/02/24,2|01/03/24,3", {}, "data.time_format"),
        ("t,x|23:00,1|00:00,2|01:00,3", {}, "line 3.*data.time="),
        ("t,x|1,1|2,2", {"interval": "1h"}, "data.interval=1h"),
        ("t,x|2024-01-30,1|2024-01-31,2", {"interval": "1m"}, "data.interval=1m"),
        ("t,x|2024-01-30,1|2124-01-31,2", {"interval": "1ms"}, "GB.*data.max_gap"),
        ("t,m,x|1,a,1|2,,2|3,a,3", {"id": "m"}, 'line 3, column "m"'),
        ("t,temp|1,1|2,2", {"target": "tmp"}, 'data.target.*"tmp".*"temp"'),
        ("t,x,s|1,1,on|2,2,off", {"target": "s"}, "task=classification"),
        ("t,x,y|1,1,1|2,2,2", {"role": "number", "target": "y", "features": ["x", "y"]}, "data.features.*data.target"),
        ("t,x|1,1|2,2", {"role": "number"}, "data.target"),
    ],
)
def test_mistakes_name_their_cause(rows, settings, message):
    with pytest.raises(UserError, match=message):
        read(rows, time="t", **settings)


def test_missing_inputs_are_filled_from_the_past_and_missing_targets_are_not_scored():
    dataset = read("m,x|a,-999.0|a,2|a,|a,?|a,8|b,NA|b,5", id="m", missing=[-999, "?"])
    task = NextStep().fitted(dataset)
    (window,) = task.scoring_windows(dataset.train, size=2)
    inputs = task.encoding.input_scale.undo(window.inputs)[..., 0]
    np.testing.assert_allclose(inputs[:5, 0], [5, 2, 2, 2, 8], atol=1e-5)  # 5 is the mean
    np.testing.assert_allclose(inputs[:2, 1], [5, 5], atol=1e-5)
    assert scored_targets(dataset.train, task) == [2, 5, 8]
    assert (dataset.facts["filled_values"], dataset.facts["longest_filled_run"]) == (4, 2)


def test_a_constant_column_is_harmless_and_007_is_not_7():
    dataset = read("m,x,c|007,1,0.1|7,2,0.1|007,3,0.1|7,4,0.1|NA,5,0.1", id="m")
    assert firsts(dataset.train) == {"007": [1, 3], "7": [2, 4], "NA": [5]}
    scaled = NextStep().fit(dataset).input_scale.apply(dataset.train[0].values)
    np.testing.assert_allclose(scaled[:, 1], 0, atol=1e-6)


def test_a_folder_or_a_glob_has_a_sequence_a_file():
    write("x,y|1,5|2,6", "logs/run10.csv")
    write("Y;X|7;3|8;4", "logs/run2.CSV")
    write("About these files", "logs/README.md")
    assert list(firsts(Table(train="logs", features=["x", "y"], **WHOLE).read("auto").train).items()) == [
        ("run2", [3, 4]),
        ("run10", [1, 2]),
    ]
    write("x,y|9,9|ERR,9|9,9", "logs/old/run10.csv")
    with pytest.raises(UserError, match=r"old.run10\.csv, line 3"):
        Table(train="logs/**/*.csv", **WHOLE).read("auto")
    dataset = Table(train="logs/**/*.csv", missing="ERR", **WHOLE).read("auto")
    assert [Path(sequence.id).as_posix() for sequence in dataset.train] == ["old/run10.csv", "run10.csv"]


def test_a_remark_on_each_of_many_files_is_shown_for_the_first_few():
    for at in range(8):
        write("Report|x,y|1,5|2,6", f"logs/{at}.csv")
    notes = Table(train="logs", test="logs/0.csv", encoding="utf-8", history=False, **WHOLE).read("auto").notes
    assert [Path(note.partition(":")[0]).stem for note in notes] == [*"01234", "data", "0"]
    assert notes[5].startswith("data.train: 3 ")


def test_the_first_of_many_utf8_files_is_named_with_its_encoding():
    for at in range(3):
        write("Umsätze (€),Größe|1,5|2,6", f"logs/{at}.csv")
    (note,) = (note for note in Table(train="logs", **WHOLE).read("auto").notes if "data.encoding" in note)
    assert note.startswith("0.csv")


def test_irregular_steps_are_described_and_broken_at_long_gaps():
    rows = "t,x|" + "|".join(f"2024-01-01 {hour:02}:00,{x}" for x, hour in enumerate((0, 1, 2, 2, 3, 9, 10, 13)))
    dataset = read(rows, time="t")
    facts = {"usual_interval": "1h", "gaps": 2, "longest_gap": "6h", "repeated_timestamps": 1}
    assert facts.items() <= dataset.facts.items()
    broken = read(rows, time="t", interval="none", max_gap="3h")
    assert not broken.warnings
    assert firsts(broken.train) == {"logs": [0, 1, 2, 3, 4], "logs#2": [5, 6, 7]}


def test_the_grid_takes_a_jittering_clock_to_its_hour_and_leaves_gaps_missing():
    rows = "t,x|2024-01-01 09:59,1|2024-01-01 11:02,2|2024-01-01 11:57,3|2024-01-01 15:00,4|2024-01-09 00:01,5"
    first, second = read(rows, time="t", interval="1h", max_gap="1d").train
    np.testing.assert_array_equal(first.values[:, 0], [1, 2, 3, NAN, NAN, 4])
    assert [time.hour for time in first.times.tolist()] == [10, 11, 12, 13, 14, 15]
    assert second.values.tolist() == [[5]]


@pytest.mark.parametrize(("name", "is_id"), [("Unit ID", True), ("unitId", True), ("id", True), ("humid", False)])
def test_a_column_that_is_called_an_id_is_one_if_its_values_repeat(name, is_id):
    assert read(f"{name},x|1,5|2,6|1,7|2,8").decided["id"] == (name if is_id else "none")
    assert read(f"{name},x|1,5|2,6|3,7|4,8").decided["id"] == "none"


def test_a_stray_time_that_leaves_the_grid_nearly_empty_is_named():
    rows = "t,x|2024-01-01 09:00,1|1970-01-01 00:00,2|2024-01-01 10:00,3"
    with pytest.raises(UserError, match=r"logs.csv, line 3.*1970-01-01.*data.max_gap"):
        read(rows, time="t", interval="1h")
    assert firsts(read(rows, time="t", interval="1h", max_gap="1d").train) == {"logs": [2], "logs#2": [1, 3]}


@pytest.mark.parametrize("interval", ["15min", "1h", "1d"])
def test_a_coarser_grid_agrees_with_pandas(interval):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=4000)}, pd.date_range("2024-01-01 05:07", periods=4000, freq="min"))
    frame = frame.drop(frame.index[413:713]).mask(lambda frame: frame > 2)
    (sequence,) = Table(time="index", interval=interval, **WHOLE).read("auto", train=frame).train
    expected = frame.resample(interval.replace("d", "D")).mean()
    np.testing.assert_allclose(sequence.values, expected, atol=1e-12)
    np.testing.assert_array_equal(sequence.times, expected.index)


def test_a_grid_of_fractions_loses_no_step_to_rounding():
    rows = "t,x|" + "|".join(f"{step / 10},{step}" for step in range(300))
    assert firsts(read(rows, time="t", interval=0.1).train) == {"logs": list(range(300))}


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_split_in_time_cuts_every_id_at_the_same_dates_and_scores_each_target_in_one_split(horizon):
    dataset = Table(id="id", time="ts").read("auto", train=plant())
    assert dataset.facts["cuts"] == {"valid": "2024-01-04 08:00:00", "test": "2024-01-04 18:00:00"}
    task = NextStep(horizon=horizon).fitted(dataset)
    assert max(scored_targets(dataset.train, task)) == 79
    assert scored_targets(dataset.valid, task) == sorted([*range(80, 90)] * 2 * horizon)
    assert scored_targets(dataset.test, task) == sorted([*range(90, 100)] * 2 * horizon)
    assert [(sequence.id, sequence.warmup) for sequence in dataset.test] == [("a", 90), ("b", 40)]


def test_a_long_gap_ends_the_warm_up():
    frame = plant().query("id == 'a' and not 60 <= x < 70")
    (sequence,) = Table(id="id", time="ts", max_gap="5h").read("auto", train=frame).test
    assert (sequence.id, sequence.values[0, 0], sequence.values[sequence.warmup, 0]) == ("a#2", 70, 91)


def test_the_features_are_chosen_on_training_rows_alone():
    frame = plant().assign(late=lambda frame: frame.x.where(frame.x >= 80))
    dataset = Table(id="id", time="ts").read("auto", train=frame)
    assert (dataset.features, dataset.facts["left_out"]) == (("x",), {"late": "nothing"})


def test_other_tasks_hold_out_whole_ids_even_where_gaps_break_them():
    rows = "m,t,x,y|" + "|".join(f"{m},{t},{t},{'ab'[m % 2]}" for m in range(20) for t in (1, 2, 9, 10))
    settings = {"id": "m", "time": "t", "target": "y", "max_gap": 3, "valid_share": 0.2, "test_share": 0.2}
    dataset = read(rows, "class", **settings)
    machines = [{sequence.id.split("#")[0] for sequence in split} for split in dataset.splits.values()]
    assert ([len(split) for split in machines], len(set.union(*machines))) == ([12, 4, 4], 20)
    assert sorted(sequence.labels.item() for sequence in dataset.test) == ["a"] * 4 + ["b"] * 4
    assert Classification().fit(dataset).last_only
    assert firsts(read(rows, "class", **settings, seed=1).test) != firsts(dataset.test)


def test_one_sequence_is_cut_in_time_and_its_labels_go_along():
    rows = "x,y|" + "|".join(f"{step},{2 * step}" for step in range(20))
    dataset = read(rows, "number", target="y", valid_share=0.1, test_share=0.1)
    assert dataset.features == ("x",)
    assert scored_targets(dataset.test, Regression().fitted(dataset)) == [36, 38]


def test_a_forecast_may_predict_a_column_that_it_does_not_read():
    dataset = read("x,y|1,10|2,20|3,30", target="y", features="x")
    assert scored_targets(dataset.train, Auto().fitted(dataset)) == [20, 30]


def test_a_new_file_is_read_by_the_runs_names_and_may_lack_the_target():
    source = Table(train=write("m,x,z,y|a,1,2,3|a,4,5,6"), id="m", target="y", **WHOLE)
    encoding = Regression().fit(replace(source, target_role="number").read("regression"))
    (sequence,) = source.read_input(write("Z;other;X;M|8;0;7;q", "new.csv"), encoding)
    assert (sequence.id, sequence.values.tolist(), sequence.labels) == ("q", [[7, 8]], None)
    (sequence,) = source.read_input(pd.DataFrame({"y": [9], "z": [8], "x": [7], "m": ["q"]}), encoding)
    assert (sequence.values.tolist(), sequence.labels.tolist()) == ([[7, 8]], [[9]])
    with pytest.raises(UserError, match='"y"'):
        source.read_split("new.csv", encoding)
    with pytest.raises(UserError, match='"z"'):
        source.read_input(write("m,x,w|a,1,2", "new.csv"), encoding)


def test_a_short_new_file_is_spelled_as_the_training_data_was(caplog):
    source = Table(train=write("t;x|01/13/2024;0,5|01/14/2024;1.200,5"), time="t", interval="1d", **WHOLE)
    encoding = Encoding.from_json(NextStep().fit(source.read("auto")).to_json())
    with caplog.at_level(logging.INFO, "seqexp"):
        (sequence,) = source.read_input(write("t;x|02/03/2024;1.200|02/04/2024;950", "new.csv"), encoding)
    assert sequence.times.astype("M8[D]").astype(str).tolist() == ["2024-02-03", "2024-02-04"]
    assert sequence.values.tolist() == [[1200], [950]]
    assert "as the training data has it" in caplog.text


def test_nasas_raw_file_is_read_as_it_is(shared_data):
    raw = shared_data / "cmapss/train_FD001.txt"
    dataset = Table(train=str(raw), id="0", time="f1", **WHOLE).read("auto")
    assert len(dataset.train) == 100
    np.testing.assert_array_equal(np.concatenate([one.values for one in dataset.train]), np.loadtxt(raw)[:, 2:])
