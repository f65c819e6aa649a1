"""Steps that the model is fitted on are history, and are never scored."""

import numpy as np
import pandas as pd
import pytest

from seqexp.data.repeats import without_repeats
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.table import Table
from seqexp.errors import UserError

TINY = ("model.hidden=4", "batching.size=4", "batching.window=8", "trainer.max_steps=1")


def shops(days=60, seed=0):
    dates = pd.date_range("2024-01-01", periods=days)
    frames = [
        pd.DataFrame(
            {"shop": shop, "day": dates, "sold": np.random.default_rng([seed, at]).normal(50, 9, days).round(2)}
        )
        for at, shop in enumerate(["north", "south"])
    ]
    return pd.concat(frames).rename_axis("step").reset_index()


def scored(split):
    return np.concatenate([sequence.values[sequence.warmup :, 0] for sequence in split]).tolist()


def read_test(train, test, **keys):
    dataset = Table(**{"id": "shop", "time": "day", "features": "sold"} | keys).read("forecast", train=train, test=test)
    return without_repeats(dataset, ["test"], refit=False).test


@pytest.mark.parametrize("time", ["day", "step", "none"])
@pytest.mark.parametrize("first", [0, 25])
def test_a_table_that_repeats_its_series_is_scored_on_its_new_rows(time, first):
    frame = shops()
    frame = frame.drop(columns="day") if time == "none" else frame
    test = read_test(frame[frame.step < 40], frame[frame.step >= first], time=time, split="time")
    assert scored(test) == frame.sold[frame.step >= 40].tolist()
    assert [sequence.warmup for sequence in test] == [40 - first] * 2


def test_a_corrected_value_does_not_hide_the_repeat_and_other_series_with_the_same_ids_are_new():
    frame = shops()
    corrected = frame.assign(sold=frame.sold.mask(frame.step == 7, 0))
    assert scored(read_test(frame[frame.step < 40], corrected)) == frame.sold[frame.step >= 40].tolist()
    rare, other = (shops(seed=seed).assign(sold=lambda own: 1.0 * (own.sold > 66)) for seed in (0, 1))
    assert scored(read_test(rare, other)) == other.sold.tolist()


@pytest.mark.parametrize("kind", ["series", "sequences", "bits"])
def test_the_training_file_is_refused_as_a_test(tmp_path, kind):
    noise = np.random.default_rng(0).normal(size=(30, 12, 1))
    np.save(tmp_path / "x.npy", {"series": noise.ravel(), "sequences": noise, "bits": noise > 0}[kind])
    dataset = Npy(train=str(tmp_path / "x.npy"), test=str(tmp_path / "x.npy")).read("auto")
    with pytest.raises(UserError, match=r"data\.test"):
        without_repeats(dataset, ["test"], refit=False)


def test_a_series_that_repeats_itself_is_not_taken_for_a_copy(tmp_path):
    series = np.tile(np.arange(24.0), 12)
    np.save(tmp_path / "train.npy", series[:245])
    np.save(tmp_path / "test.npy", series[245:] + (np.arange(43) > 20))
    dataset = Npy(train=str(tmp_path / "train.npy"), test=str(tmp_path / "test.npy")).read("auto")
    assert len(scored(without_repeats(dataset, ["test"], refit=False).test)) == 43


def test_training_sequences_among_those_of_a_validation_file_are_left_out(tmp_path):
    noise = np.random.default_rng(0).normal(size=(30, 12, 1))
    np.save(tmp_path / "train.npy", noise[:20])
    np.save(tmp_path / "valid.npy", noise[15:])
    dataset = Npy(train=str(tmp_path / "train.npy"), valid=str(tmp_path / "valid.npy"), test_share=0).read("auto")
    assert scored(without_repeats(dataset, ["valid"], refit=False).valid) == noise[20:].ravel().tolist()


def test_a_file_that_has_grown_is_not_split_again_and_its_new_rows_can_be_scored(workspace):
    frame = shops(70).drop(columns="step")
    workspace.write("sales.csv", frame[frame.day < "2024-03-01"].to_csv(index=False))
    keys = ("data=table", "data.train=sales.csv", "data.id=shop", "data.time=day", "task=next_step", *TINY)
    assert "data.test" in workspace.refusal("train", *keys, "data.test=sales.csv")
    run = workspace.train(*keys)
    own = workspace.command("evaluate", "run=last", "data.test=sales.csv").metrics
    assert (own["test/targets"], own["test/loss"]) == (2 * 6, pytest.approx(run.metrics["test/loss"]))

    (workspace.folder / "sales.csv").rename(workspace.folder / "old.csv")
    workspace.write("sales.csv", frame.to_csv(index=False))
    assert "data.train" in workspace.refusal("evaluate", "run=last")
    assert "data.test" in workspace.refusal("evaluate", "run=last", "data.test=sales.csv")
    new = workspace.command("evaluate", "run=last", "data.train=old.csv", "data.test=sales.csv")
    assert new.metrics["test/targets"] == 2 * (6 + 10)


def test_more_sequences_in_an_array_never_put_training_ones_into_the_test(workspace):
    noise = np.random.default_rng(0).normal(size=(40, 12, 1))
    np.save(workspace.folder / "x.npy", noise[:30])
    workspace.train("data=npy", "data.train=x.npy", *TINY)
    np.save(workspace.folder / "x.npy", noise)
    for command in ("evaluate", "analyze"):
        assert "data.train" in workspace.refusal(command, "run=last")
