"""What task=forecast chooses, trains on and says."""

import numpy as np
import pandas as pd
import pytest

from seqexp.backend.runtime import tf
from seqexp.data import Dataset, Sequence
from seqexp.data.batching.lanes import lockstep
from seqexp.data.splits import part
from seqexp.errors import UserError
from seqexp.experiment.refit import with_validation
from seqexp.nn.cells import GRU
from seqexp.nn.passes import Pass, Steps
from seqexp.tasks.forecast.task import Forecast
from seqexp.training.checkpoint import read_arrays
from tests import models
from tests.tasks.forecast.shops import SHOP_KEYS, SMALL, shop_table


def fitted(series, **keys):
    return Forecast(**keys).fitted(Dataset([Sequence(str(n), one[:, None]) for n, one in enumerate(series)]))


def weights(workspace, run):
    return read_arrays(workspace.artifacts(run.run_id) / "weights" / "best.npz")


@pytest.mark.parametrize("season", [1, 4, 7, 12, 24, 52])
def test_the_season_is_found_in_series_that_have_no_dates(season):
    rng = np.random.default_rng(season)
    shapes = [np.sin(np.arange(400) * 2 * np.pi / season + rng.uniform(0, 6)) for _ in range(20)]
    assert (
        fitted([one + rng.normal(0, 0.1, 400).cumsum() + rng.normal(0, 0.3, 400) for one in shapes]).series.season
        == season
    )


def test_logarithms_are_taken_where_changes_grow_with_the_level():
    rng, steps = np.random.default_rng(0), np.arange(200)
    assert fitted([np.exp(steps / 50 + rng.normal(0, 0.1, 200))]).series.asinh_scales
    assert not fitted([10 + steps + rng.normal(0, 1, 200)]).series.asinh_scales
    with pytest.raises(UserError, match=r"task\.transform"):
        fitted([steps - 1.0], transform="log")


def test_with_only_its_target_named_a_rising_price_goes_on_rising(workspace):
    prices = 10 + 0.46 * np.arange(400) + np.random.default_rng(0).normal(0, 0.3, 400)
    pd.DataFrame({"day": pd.date_range("2022-01-01", periods=400), "price": prices}).to_csv(
        workspace.folder / "prices.csv", index=False
    )
    keys = ["data=table", "data.train=prices.csv", "data.time=day", "data.target=price", *SMALL[1:3]]
    workspace.train(*keys, "trainer.max_steps=150", "optim.average=0.9", "trainer.refit=false")
    done = workspace.command("predict", "run=last", "input=prices.csv", "origins=last")
    assert pd.read_csv(done.result["output"])["prediction"].item() == pytest.approx(194, abs=1)


def test_other_test_data_changes_no_weight_and_a_resumed_run_ends_the_same(workspace):
    table = shop_table(70)
    keys = [*SMALL, *SHOP_KEYS, "data.train=shops.csv", "data.test_steps=10", "trainer.validate_steps=2"]
    keys += ["optim.total_steps=8", "task.simulated=0.5"]
    table.to_csv(workspace.folder / "shops.csv", index=False)
    first = workspace.train(*keys, "trainer.max_steps=8")
    table.loc[table.groupby("shop").tail(10).index, ["sold", "visits", "promo", "kind"]] = -3.0, 1e6, 5.0, "other"
    table.to_csv(workspace.folder / "shops.csv", index=False)
    half = workspace.train(*keys, "trainer.max_steps=3")
    second = workspace.train(f"resume={half.run_id}", "trainer.max_steps=8")
    assert "schedule" not in second.err
    assert first.metrics["test/mae"] != second.metrics["test/mae"]
    assert first.metrics["valid/mase"] == second.metrics["valid/mase"]
    np.testing.assert_equal(weights(workspace, first), weights(workspace, second))
    for again, warning in (("resume", "step 8"), ("rerun", "optim.total_steps=9")):
        assert warning in workspace.train(f"{again}={second.run_id}", "trainer.max_steps=9", "trainer.epochs=400").err
    assert "epochs: 400" in (workspace.artifacts(second.run_id) / "config.yaml").read_text()  # it was auto


def test_a_refit_is_a_fresh_run_on_both_splits_and_keeps_the_validation_from_before(workspace):
    np.save(workspace.folder / "walk.npy", np.random.default_rng(0).normal(size=(1, 300, 1)).cumsum(1))
    keys = [*SMALL, "data=npy", "data.train=walk.npy", "data.test_share=0", "task.season=1", "task.context=8"]
    keys += ["task.transform=none", "trainer.max_steps=30", "optim.total_steps=30"]
    plain, refit = (workspace.train(*keys, f"trainer.refit={refit}") for refit in (False, True))
    assert refit.metrics["valid/mase"] == plain.metrics["valid/mase"]
    errors = [(workspace.artifacts(run.run_id) / "errors.json").read_text() for run in (plain, refit)]
    assert errors[0] == errors[1]
    steps = int(workspace.client.get_run(refit.run_id).data.metrics["best/step"])
    whole = workspace.train(*keys, "data.valid_share=0", f"trainer.max_steps={steps}")
    for name, expected in weights(workspace, whole).items():  # the unit differs, which only changes the rounding
        np.testing.assert_allclose(weights(workspace, refit)[name], expected, atol=1e-4)
    assert not np.allclose(*(weights(workspace, run)["head/from_context"] for run in (plain, refit)), atol=1e-3)


def test_validation_steps_join_the_series_that_they_continue():
    whole, other = (Sequence(name, np.arange(3000.0)[:, None], times=np.arange(3000)) for name in "ab")
    joined, alone = with_validation(Dataset([part(whole, 0, 2500)], [part(whole, 2500, 2900), other]))
    np.testing.assert_array_equal(np.c_[joined.values, joined.times], np.arange(2900).repeat(2).reshape(-1, 2))
    assert alone is other


@pytest.mark.parametrize("planned", [0, 12])
def test_the_plain_model_warns_of_a_split_that_is_shorter_than_the_horizon_whatever_follows_it(workspace, planned):
    table = shop_table(70 + planned)
    table.loc[table.groupby("shop").cumcount() >= 70, ["sold", "visits"]] = np.nan
    table.to_csv(workspace.folder / "shops.csv", index=False)
    keys = ["data=table", "task=next_step", *SHOP_KEYS[:3], "data.train=shops.csv", "task.horizon=12"]
    assert "data.test_steps=12" in workspace.command("describe", *keys).err
    assert "data.valid_steps=12" in workspace.command("describe", *keys, "data.test_share=0").err
    assert "_steps=12" not in workspace.command("describe", *keys, "data.test_steps=12", "data.valid_steps=12").err


def test_a_series_may_fall_below_0_where_all_of_trainings_did_and_only_there():
    wave = np.sin(np.arange(100.0))
    for training, lowest in (([wave, wave - 1], -5), ([wave, wave + 1], 0)):
        task = fitted(training, season=1, context=4)
        model = models.model_of(GRU, task.encoding, hidden=2)
        weights = {name: np.zeros_like(one) for name, one in model.get_weights().items()}
        model.set_weights(weights | {"head/bias": weights["head/bias"] - 100})
        (window,) = lockstep([task.steps(Sequence("new", wave[:8, None] + 1), 0)], 1, 8, horizon=1)
        steps = tf.nest.map_structure(tf.constant, Steps.of(task.encode(window), window.start))
        forecast = model.outputs(model.unroll(model.begin(Pass, steps, model.initial_state(1)))).numpy()[-1].item()
        assert forecast < lowest if lowest else forecast == 0


def test_arrays_say_that_a_test_file_is_scored_without_the_training_history(workspace):
    for name, values in zip(("train", "test"), np.split(np.arange(300.0)[None, :, None], [250], axis=1), strict=True):
        np.save(workspace.folder / f"{name}.npy", values)
    told = workspace.command("describe", "+exp=forecast", "data=npy", "data.train=train.npy", "data.test=test.npy")
    assert any("data.test_steps" in note for note in told.result["notes"])
