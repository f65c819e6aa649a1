"""Categories, rare classes, several labels and tags, from a user's file to a trained run."""

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.errors import UserError
from seqexp.experiment.preparation import prepared

QUICK = ("model.hidden=8", "optim.lr=0.03", "batching.size=4", "batching.window=16")
RIDES = {"dry": 92, "rain": 42, "snow": 12}


def table(space, name, **columns):
    """The frame, and the keys that train on it."""
    frame = pd.DataFrame(columns)
    frame.to_csv(space.folder / name, index=False)
    return frame, ("data=table", f"data.train={name}", *QUICK)


def load(space, outcome):
    return seqexp.load(outcome.run_id, space.uri)


@pytest.fixture(scope="module")
def rides(module_workspace):
    """Its one feature is a category."""
    rng = np.random.default_rng(0)
    weather = rng.choice(list(RIDES), 200)
    counts = [RIDES[day] + rng.integers(-2, 3) for day in weather]
    frame, keys = table(module_workspace, "rides.csv", weather=weather, rides=counts)
    outcome = module_workspace.train(
        *keys, "data.target=rides", "task=regression", "data.categories=[weather]", "trainer.epochs=30"
    )
    return frame, load(module_workspace, outcome)


def test_rides_are_learned_by_the_weather(rides):
    frame, model = rides
    assert model.predict_table(frame).prediction.groupby(frame.weather).mean().to_dict() == pytest.approx(RIDES, abs=2)


def test_categories_are_words_in_any_frame_and_codes_in_an_array(rides):
    _, model = rides
    frame = pd.DataFrame({"weather": ["snow", "fog", None, "dry", None]})
    (expected,) = model.predict([np.array([[3], [0], [np.nan], [1], [np.nan]])])
    listed, stream = model.predict([frame[:2], frame]), model.stream()
    for found in (model.predict(frame)[0], listed[1], np.concatenate([stream.feed(frame[:2]), stream.feed(frame[2:])])):
        np.testing.assert_allclose(found, expected, atol=1e-3, equal_nan=False)
    np.testing.assert_allclose(listed[0], expected[:2], atol=1e-3)


def test_a_list_of_frames_trains_as_the_table_that_joins_them(workspace):
    frames = [
        pd.DataFrame({"kind": pd.Categorical(["007", "7", f"k{n}"] * 2), "y": np.arange(6.0) + n}) for n in range(3)
    ]
    keys = ["data.categories=[kind]", "data.target=y", "task=regression", "data.valid_share=0", "data.test_share=0"]
    keys += [*QUICK, "trainer.epochs=1", "tracking.figures=false", f"tracking.uri={workspace.uri}"]
    listed = seqexp.fit(keys, train=frames)
    joined = seqexp.fit([*keys, "data.id=id"], train=pd.concat(frame.assign(id=n) for n, frame in enumerate(frames)))
    assert listed.metrics["train/loss"] == joined.metrics["train/loss"]
    assert load(workspace, listed).encoding.categories == {"kind": ("007", "7", "k0", "k1", "k2")}


def test_one_hot_rows_are_classes_though_they_are_floats(workspace):
    rng, kinds = np.random.default_rng(0), np.arange(90) % 3
    np.savez(workspace.folder / "a.npz", X=rng.normal(3 * kinds[:, None, None], 1, (90, 6, 2)), y=np.eye(3)[kinds])
    keys = ("data=npy", "data.train=a.npz:X", "data.labels=a.npz:y", *QUICK)
    assert workspace.command("describe", *keys, "task=regression").result["task"] == "regression"
    outcome = workspace.train(*keys)
    assert load(workspace, outcome).classes == [0, 1, 2] and outcome.metrics["test/accuracy"] == 1


def test_a_rare_fault_is_found_by_default_and_the_objective_shows_it(workspace):
    rng = np.random.default_rng(0)
    fault = rng.random(6000) < 0.03
    _, keys = table(workspace, "a.csv", vibration=rng.normal(1.3 * fault), fault=fault.astype(int))
    keys += ("data.target=fault", "task=classification", "trainer.epochs=3", "batching.size=16")
    plain = workspace.train(*keys, "head.weights=null")
    assert plain.metrics["test/balanced_accuracy"] < 0.55
    weighted = workspace.train(*keys)
    assert weighted.metrics["test/balanced_accuracy"] > 0.68 and "warning" not in weighted.err
    assert plain.metrics["test/recall"] < 0.1 and weighted.metrics["test/recall"] > 0.5
    assert workspace.client.get_run(weighted.run_id).data.tags["objective"] == "valid/balanced_accuracy"


@pytest.mark.parametrize(("faults", "objective"), [([3, 40, 85], None), ([3, 40, 95], "loss")])
def test_validation_without_a_fault_does_not_choose_the_model_that_finds_none(workspace, faults, objective):
    table(workspace, "a.csv", x=np.sin(np.arange(100)), fault=np.isin(np.arange(100), faults).astype(int))
    keys = ["data=table", f"data.train={workspace.folder / 'a.csv'}", "data.target=fault", "task=classification"]
    composed = compose("train", keys)
    with prepared(Config(composed.values, composed.choices)) as data:
        assert data.config.trainer.objective == objective


@pytest.mark.parametrize(("size", "period"), [(1e6, 12), (1e3, 7)])
def test_a_noisy_target_does_not_choose_the_weights_whatever_its_unit(workspace, size, period):
    noise, wave = np.random.default_rng(0).normal(5, 1, 300), np.sin(np.arange(300) * 2 * np.pi / period)
    _, keys = table(workspace, "a.csv", revenue=size * noise, ratio=1 + wave / 5)
    metrics = workspace.train(*keys, "trainer.epochs=15").metrics
    assert metrics["test/rmse/ratio"] < 0.03  # its mean would score 0.14
    scaled = (
        metrics["test/rmse/revenue"] / (size * noise[:240]).std(),
        metrics["test/rmse/ratio"] / (wave[:240] / 5).std(),
    )
    assert metrics["test/scaled_rmse"] == pytest.approx(np.sqrt(np.prod(scaled)), 1e-4)
    assert workspace.runs()[0].data.tags["objective"] == "valid/scaled_rmse"


def test_balanced_weights_suit_a_run_that_goes_on_with_fewer_classes(workspace):
    def config(name, kinds):
        table(workspace, name, x=np.sin(np.arange(40)), kind=list(kinds) * 10)
        keys = ["data=table", f"data.train={workspace.folder / name}", "data.target=kind", "task=classification"]
        composed = compose("train", [*keys, "data.valid_share=0", "data.test_share=0"])
        return Config(composed.values, composed.choices)

    with (
        prepared(config("first.csv", "abcc")) as first,
        prepared(config("next.csv", "bccc"), first.task.encoding) as second,
    ):
        encoding = second.task.encoding
        assert (encoding.classes, encoding.counts) == (("a", "b", "c"), (0, 10, 30))


def test_two_yes_or_no_columns_are_two_outputs_in_predictions_and_in_onnx(workspace):
    a, b = np.random.default_rng(0).normal(size=(2, 600))
    frame, keys = table(workspace, "a.csv", a=a, b=b, hot=(a > 0).astype(int), loud=np.where(b > 0, "yes", "no"))
    outcome = workspace.train(*keys, "data.target=[hot,loud]", "task=classification", "trainer.objective=f1/hot")
    curve = workspace.client.get_metric_history(outcome.run_id, "valid/f1/hot")
    assert outcome.metrics["valid/f1/hot"] == max(point.value for point in curve) > min(point.value for point in curve)
    predicted = load(workspace, outcome).predict_table(frame)
    assert (predicted.label_hot == (a > 0)).mean() > 0.95 and (predicted.label_loud == (b > 0)).mean() > 0.95
    assert (predicted.actual_loud == (b > 0)).all()
    assert workspace.command("export", "run=last", "format=onnx").result["difference"] < 1e-4


def test_a_tag_that_depends_on_the_next_word_takes_a_bidirectional_block(workspace):
    rng = np.random.default_rng(0)
    lines = [rng.choice(["the", "a", "cat", "dog", "ran"], length) for length in rng.integers(3, 13, 300)]
    tags = [np.where(np.isin([*line[1:], ""], ["cat", "dog"]), "before_noun", "other") for line in lines]
    ids = np.repeat(np.arange(len(lines)), list(map(len, lines)))
    _, keys = table(workspace, "a.csv", line=ids, word=np.concatenate(lines), tag=np.concatenate(tags))
    keys += ("data.id=line", "data.target=tag", "data.categories=[word]", "task=classification", "trainer.epochs=2")
    assert workspace.train(*keys).metrics["test/balanced_accuracy"] < 0.6
    both = workspace.train(*keys, "block=bidirectional")
    assert both.metrics["test/balanced_accuracy"] >= 0.98
    assert "batching=lockstep batching.window=12" in both.out + both.err
    model = load(workspace, both)
    with pytest.raises(UserError, match="block=bidirectional"):
        model.stream()
    longer = pd.DataFrame({"line": 0, "word": ["the", "cat", "ran"] * 5})
    assert model.predict_table(longer).label.tolist() == ["before_noun", "other", "other"] * 5
    assert "Each of these sequences fits" in str(seqexp.analyze_run(model, pd.concat([longer] * 2)))
