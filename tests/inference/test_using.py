"""predict, generate, streams and the MLflow model, on three small runs."""

import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

import seqexp
from seqexp.data.dataset import Sequence
from seqexp.errors import RunError, UserError
from seqexp.inference.generation import Sampling, draw
from seqexp.inference.stream import Lanes
from seqexp.inference.trained import TrainedModel
from seqexp.nn.cells import GRU
from seqexp.runs.saved import Saved
from tests import models

SMALL = ("model.hidden=8", "batching.size=4", "batching.window=10", "optim.lr=0.03")
LINES = ["the cat sat on the mat", "the dog ate a bone", "a bird sang =1+1"]


def log_of(steps, seed, ids=("=1+1", "b", "c")):
    rng, frames = np.random.default_rng(seed), []
    for name in ids:
        phase = rng.uniform(0, 6) + np.arange(steps) / 2
        columns = {"temp": 50 + 10 * np.sin(phase), "load": np.cos(phase)}
        noisy = {key: column + rng.normal(0, 0.03 * column.std(), steps) for key, column in columns.items()}
        frames.append(
            pd.DataFrame({"machine": name, "ts": pd.date_range("2024-01-01", periods=steps, freq="h")} | noisy)
        )
    return pd.concat(frames, ignore_index=True)


def arrays_of(frame):
    return [rows[["temp", "load"]].to_numpy() for _, rows in frame.groupby("machine")]


@pytest.fixture(scope="module")
def space(module_workspace):
    return module_workspace


@pytest.fixture(scope="module")
def forecaster(space):
    """Its data is gone once it is trained."""
    for seed, name in enumerate(("train", "valid", "test")):
        log_of(200 if name == "train" else 100, seed).to_csv(space.folder / f"{name}.csv", index=False)
    files = [f"data.{name}={name}.csv" for name in ("train", "valid", "test")]
    keys = ("data.id=machine", "data.time=ts", "task=next_step", "task.horizon=2")
    outcome = space.train("data=table", *files, *keys, *SMALL)
    for name in ("train", "valid", "test"):
        (space.folder / f"{name}.csv").unlink()
    return outcome


@pytest.fixture(scope="module")
def writer(space):
    space.write("lines.txt", "\n".join(LINES * 30))
    return space.train("data=text", "data.train=lines.txt", "carry.initial=learned", "trainer.epochs=6", *SMALL)


@pytest.fixture(scope="module")
def classifier(space):
    frame = log_of(70, 0, ids=[f"m{n}" for n in range(12)])
    frame.assign(kind=np.where(frame.index // 70 % 2, "=hot", "cold")).to_csv(space.folder / "kinds.csv", index=False)
    table = ("data=table", "data.train=kinds.csv", "data.id=machine", "data.target=kind", "data.features=[temp,load]")
    return space.train(
        *table, "task=classification", "trainer.epochs=1", "data.valid_share=0.25", "data.test_share=0.25", *SMALL
    )


def load(space, outcome):
    return seqexp.load(outcome.run_id[:8], tracking_uri=space.uri)


def predicted(space, outcome, frame, *more):
    frame.to_csv(space.folder / "new.csv", index=False)
    done = space.command("predict", f"run={outcome.run_id}", "input=new.csv", *more)
    return done, pd.read_csv(done.result["output"])


def test_forecasts_reach_past_the_end_and_are_scored_by_the_validation_errors(space, forecaster):
    frame = log_of(100, seed=1)  # the validation data
    _, table = predicted(space, forecaster, frame[["load", "ts", "temp", "machine"]])
    assert list(table) == [
        "id",
        "machine",
        "position",
        "time",
        "target",
        "lead",
        "target_time",
        "prediction",
        "actual",
        "score",
    ]
    assert len(table) == 3 * 100 * 2 * 2 and table["id"].unique().tolist() == ["'=1+1", "b", "c"]
    rows = table.query("id == 'b' and target == 'temp' and lead == 2")
    np.testing.assert_allclose(rows["actual"], [*frame["temp"][102:200], np.nan, np.nan])
    np.testing.assert_allclose(rows["prediction"], load(space, forecaster).predict(arrays_of(frame))[1][:, 1, 0])
    by_name = load(space, forecaster).predict([part[["load", "temp"]] for _, part in frame.groupby("machine")])
    np.testing.assert_allclose(rows["prediction"], by_name[1][:, 1, 0])
    assert rows[["time", "target_time"]].iloc[-1].tolist() == ["2024-01-05 03:00:00", "2024-01-05 05:00:00"]
    errors = table["prediction"] - table["actual"]
    residual_scale = np.sqrt((errors**2).groupby([table["target"], table["lead"]]).transform("mean"))
    np.testing.assert_allclose(table["score"], (errors.abs() / residual_scale).mask(table["position"] < 3), rtol=1e-4)
    assert np.sqrt((errors**2).mean()) == pytest.approx(forecaster.metrics["valid/rmse"], rel=1e-5)


def test_an_injected_fault_gets_the_top_score(space, forecaster):
    frame = log_of(100, seed=5)
    frame.loc[160, "temp"] += 25
    done, table = predicted(space, forecaster, frame, "output=elsewhere/out.csv")
    top = table.loc[table["score"].idxmax()]
    assert (top["id"], top["position"] + top["lead"], top["target"]) == ("b", 60, "temp")
    first, second = done.result["surprises"][:2]
    assert (first["id"], first["position"], first["time"]) == ("b", 60, "2024-01-03 12:00:00")
    assert min(row["position"] for row in done.result["surprises"]) > 3
    assert (second["position"], second["target"]) != (60, "temp") and "2024-01-03 12:00:00" in done.out


def test_forecasts_from_the_last_step_have_no_anomaly_score(space, forecaster):
    done, table = predicted(space, forecaster, log_of(20, seed=5), "origins=last")
    assert table["position"].tolist() == [19] * 12 and table["score"].isna().all()
    assert done.result["surprises"] == [] and (done.folder / "forecast.png").is_file()


def test_a_classifier_predicts_at_the_last_step_with_or_without_the_labels(space, classifier):
    frame = log_of(70, seed=3)
    _, table = predicted(space, classifier, frame)
    assert list(table) == ["id", "machine", "position", "time", "label", "probability_=hot", "probability_cold"]
    probabilities = np.array([one[-1] for one in load(space, classifier).predict(frame)])
    np.testing.assert_allclose(table.filter(like="probability_"), probabilities, rtol=1e-6)
    assert table["label"].tolist() == [["'=hot", "cold"][index] for index in probabilities.argmax(1)]
    assert table["position"].tolist() == [69] * 3
    assert predicted(space, classifier, frame.assign(kind="unheard of"))[1]["actual"].tolist() == ["unheard of"] * 3


def test_each_line_of_a_text_is_a_sequence(space, writer):
    space.write("new.txt", "the cat sat\n\na zebra =1+1\n")
    done = space.command("predict", f"run={writer.run_id}", "input=new.txt")
    table, model = pd.read_csv(done.result["output"]), load(space, writer)
    assert table["id"].tolist() == [1] * 4 + [3] * 4 and done.result["rows"] == 8
    assert table["token"].tolist() == ["the", "cat", "sat", "<eos>", "a", "zebra", "'=1+1", "<eos>"]
    probabilities = model.predict(["the cat sat", "a zebra =1+1"])[0]
    expected = [
        np.log(row[model.classes.index(token)]) for row, token in zip(probabilities, table["token"], strict=False)
    ]
    np.testing.assert_allclose(table["log_probability"][:4], expected, atol=1e-5)


def test_training_stores_the_validation_gates_of_its_best_weights(space, forecaster, writer):
    stored = np.load(space.artifacts(forecaster.run_id) / "activations.npz")
    gates = load(space, forecaster).activations(log_of(100, seed=1))
    assert stored["ids"].tolist() == ["=1+1", "b", "c"] and stored["lengths"].tolist() == [100] * 3
    np.testing.assert_allclose(stored["last/layer0/update"], [one["layer0/update"][-1] for one in gates], atol=1e-6)
    stored = np.load(space.artifacts(writer.run_id) / "activations.npz")
    means = [one["layer0/reset"].mean(0) for one in load(space, writer).activations(LINES[1:])]
    line = stored["lengths"].tolist().index(6, 1)
    np.testing.assert_allclose(stored["mean/layer0/reset"][line], means[0], atol=1e-6)


def under(policy, space, outcome):
    saved = Saved.in_folder(space.artifacts(outcome.run_id) / "model" / "data")
    carry = {"_target_": f"seqexp.data.carry.{policy}", "initial": saved.config.carry.initial}
    saved.config = saved.config.changed({"carry": carry})
    return TrainedModel(saved)


def fed(model, chunks):
    """Each chunk by a new stream, whose state has been through a file."""
    state, outputs = None, []
    for chunk in chunks:
        stream, file = model.stream(state=state), io.BytesIO()
        outputs.append(stream.feed(chunk))
        np.savez(file, **stream.state)
        state = np.load(io.BytesIO(file.getvalue()))
    return np.concatenate(outputs)


@pytest.mark.parametrize("policy", ["Stateful", "Stateless", "Random"])
def test_a_stream_of_numbers_in_any_chunks_equals_the_whole(space, forecaster, policy):
    model, arrays = under(policy, space, forecaster), arrays_of(log_of(100, seed=7))
    values = arrays[0].copy()
    values[[0, 13, 14, 15], 0] = np.nan  # filled across a chunk's edge
    whole = model.predict([values, *arrays[1:]])[0]
    np.testing.assert_allclose(fed(model, np.split(values, [0, 1, 2, 14, 14, 17, 50, 51])), whole, atol=1e-4)
    stateful = load(space, forecaster).predict([values, *arrays[1:]])[0]
    assert np.allclose(whole, stateful, atol=1e-4) == (policy != "Stateless")


@pytest.mark.parametrize("policy", ["Stateful", "Stateless", "Sentence", "Random"])
def test_a_stream_of_text_in_any_chunks_equals_the_whole(space, writer, policy):
    model, chunks = (
        under(policy, space, writer),
        ["", "the cat", " sat on the mat\nthe dog ate a", " bone\n", " a zebra"],
    )
    whole = model.predict(["".join(chunks)])[0]
    np.testing.assert_allclose(fed(model, chunks), whole, atol=1e-5)
    assert np.allclose(whole[-3:], model.predict(["a zebra" + " a" * 12])[0][:3], atol=1e-6) == (policy == "Sentence")


def test_a_stream_takes_rows_and_single_steps_and_refuses_what_does_not_fit(space, forecaster, classifier):
    model, frame = load(space, forecaster), log_of(3, seed=0, ids=["a"])
    stream = model.stream()
    rows = np.concatenate([stream.feed(frame[:2]), stream.feed(frame.iloc[2, 2:].tolist())])
    np.testing.assert_allclose(rows, model.stream().feed(arrays_of(frame)[0]), atol=1e-4)
    for wrong, named in [(np.zeros((2, 3)), "temp, load"), ([[1, np.inf]], "inf"), (log_of(2, 0), "3")]:
        with pytest.raises(UserError, match=named):
            stream.feed(wrong)
    assert stream.state["position"] == 3
    with pytest.raises(UserError, match="weights"):
        load(space, classifier).stream(state=stream.state)
    with pytest.raises(UserError, match="layer0/hidden"):
        model.stream(state={})


def test_load_in_a_new_process_and_folder_reproduces_the_test_metric(space, forecaster, tmp_path):
    np.save(tmp_path / "test.npy", arrays_of(log_of(100, seed=2)))
    script = f"""
import numpy as np, seqexp
series = np.load("test.npy")
ahead = np.array(seqexp.load({forecaster.run_id!r}, tracking_uri={space.uri!r}).predict(series))
errors = [(ahead[:, :-lead, lead - 1] - series[:, lead:]).ravel() for lead in (1, 2)]
print(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert float(printed.stdout) == pytest.approx(forecaster.metrics["test/rmse"], rel=1e-5)


def test_text_is_continued_greedily_or_by_its_seed(space, writer):
    def text(*keys):
        return space.command("generate", f"run={writer.run_id}", "prompt=the dog", *keys).result["text"]

    assert text("length=3", "temperature=0") == text("length=3", "temperature=9", "top_k=1") == "ate a bone"
    model = load(space, writer)
    drawn = [model.generate("the dog", length=20, temperature=3, seed=seed) for seed in (1, 2)]
    assert text("length=20", "temperature=3", "seed=1") == drawn[0] != drawn[1]


@pytest.mark.parametrize("keys", [{}, {"tied": True}, {"tied": True, "embedding": 96}], ids=str)
def test_a_large_vocabulary_is_fed_step_by_step_to_the_logits_of_the_whole_text(keys):
    model = models.model_of(GRU, models.words("<eos>", *map(str, range(8000))), hidden=64, layers=1, **keys)
    model.weights["head/bias"].assign(np.linspace(-1, 1, 8001, dtype=np.float32))
    scorer, ids = models.scorer_of(model, size=1), np.int32([0, 5, 7000, 31, 2, 9, 640, 0])
    expected = model.outputs(models.plain_unroll(model, next(scorer.batches([Sequence("", ids)]))))[4:7, 0]
    lanes = Lanes(scorer, 1)
    found = [lanes.last_outputs([chunk])[0] for chunk in (ids[:5], ids[5:6], ids[6:7])]
    assert model.head.in_numpy(model.head_weights)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_tokens_are_drawn_by_their_tempered_probabilities_among_the_top_k():
    rng, sampling = np.random.default_rng(0), Sampling(temperature=0.5, top_k=2)
    drawn = np.bincount([draw(np.log([0.1, 0.6, 0.3]), sampling, rng) for _ in range(2000)]) / 2000
    np.testing.assert_allclose(drawn, [0, 0.8, 0.2], atol=0.03)


@pytest.mark.parametrize("top_k", [None, 3, 99])
def test_a_seed_draws_what_numpy_does_and_a_tie_at_the_top_k_goes_to_the_first(top_k):
    logits = np.float32([0, 2, -np.inf, 1, 3, 1, 1])
    allowed = {None: list(range(7)), 3: [4, 1, 3], 99: [4, 1, 3, 5, 6, 0, 2]}[top_k]
    weights = np.exp(np.float64(logits[allowed]) / 2)
    rng, sampling = np.random.default_rng(1), Sampling(temperature=2, top_k=top_k)
    expected = np.random.default_rng(1).choice(allowed, 200, p=weights / weights.sum())
    assert [draw(logits, sampling, rng) for _ in expected] == expected.tolist()
    with pytest.raises(RunError):
        draw(logits * np.nan, sampling, rng)


def test_a_series_is_continued_on_its_own_predictions(space, forecaster):
    frame = log_of(90, seed=4).drop(index=range(85, 90))
    frame.to_csv(space.folder / "past.csv", index=False)
    space.command("generate", f"run={forecaster.run_id}", "input=past.csv", "length=3", "output=future.csv")
    table, model, series = pd.read_csv(space.folder / "future.csv"), load(space, forecaster), arrays_of(frame)
    for _ in range(3):
        series = [np.vstack([one, ahead[-1, 0]]) for one, ahead in zip(series, model.predict(series), strict=True)]
    np.testing.assert_allclose(table["prediction"], np.ravel([one[-3:] for one in series]), atol=1e-3)
    assert table["position"].tolist() == [84] * 6 + [89] * 12 and table["lead"].tolist() == [1, 1, 2, 2, 3, 3] * 3


@pytest.mark.parametrize(
    "keys",
    [
        "task=next_step data.features=[load]",  # it does not read one of its targets
        "task=forecast data.features=[temp,load] task.horizon=2 trainer.refit=false",  # each target takes a lane
    ],
)
def test_each_generated_step_is_the_prediction_from_the_steps_before_it(space, keys):
    frame = log_of(100, seed=0, ids=["a"])
    frame.to_csv(space.folder / "one.csv", index=False)
    data = ("data=table", "data.train=one.csv", "data.target=[temp,load]")
    model = load(space, space.train(*data, *keys.split(), *SMALL, "trainer.max_steps=2"))
    pasts = [frame[model.features].to_numpy()[:length] for length in (40, 55)]
    for past, future in zip(pasts, model.generate(pasts, length=3), strict=True):
        read = pd.DataFrame(future, columns=["temp", "load"])[model.features]
        (expected,) = model.predict([np.vstack([past, read[:2]])])
        np.testing.assert_allclose(future, expected[-3:].reshape(3, -1)[:, :2], atol=1e-3)


def test_bad_input_gets_a_clear_error(space, forecaster, classifier, writer):
    run = f"run={forecaster.run_id}"
    log_of(5, 0).rename(columns={"load": "rpm"}).to_csv(space.folder / "other.csv", index=False)
    assert '"load"' in space.refusal("predict", run, "input=other.csv")
    assert "12e4" in space.refusal("predict", "run=12e4", "input=other.csv")
    assert "input=" in space.refusal("predict", run)
    assert "other.csv" in space.refusal("predict", run, "input=other.csv", "output=./other.csv")
    assert "classification" in space.refusal("generate", f"run={classifier.run_id}", "input=other.csv")
    assert "input=" in space.refusal("generate", run, "prompt=hello")
    assert "temperature" in space.refusal("generate", f"run={writer.run_id}", "temperature=-1")
    with pytest.raises(UserError, match="strings"):
        load(space, writer).predict([np.zeros((3, 2))])


def test_a_run_with_no_weights_yet_is_refused(space, forecaster):
    client, original = space.client, space.client.get_run(forecaster.run_id)
    run = client.create_run(original.info.experiment_id, tags=original.data.tags).info.run_id
    space.artifacts(run).mkdir(parents=True)
    for name in ("config.yaml", "run.json"):
        shutil.copy(space.artifacts(forecaster.run_id) / name, space.artifacts(run))
    log_of(5, 0).to_csv(space.folder / "few.csv", index=False)
    for command in ("predict", "generate", "analyze"):
        assert run in space.refusal(command, f"run={run}", "input=few.csv")


@pytest.fixture
def mlflow(space):
    import mlflow

    mlflow.set_tracking_uri(space.uri)
    yield mlflow
    mlflow.set_tracking_uri(None)


def test_the_mlflow_model_loads_from_the_run_and_the_registry(space, mlflow, forecaster, classifier, writer):
    mlflow.register_model(f"runs:/{forecaster.run_id}/model", "pumps")
    frame = log_of(70, seed=6).astype({"ts": str})
    for outcome, uri, given in [
        (forecaster, "models:/pumps/1", frame),
        (classifier, f"runs:/{classifier.run_id}/model", frame),
        (writer, f"runs:/{writer.run_id}/model", pd.DataFrame({"text": LINES[1:]})),
    ]:
        served = mlflow.pyfunc.load_model(uri)
        table, expected = served.predict(given), load(space, outcome).predict_table(given.get("text", given))
        pd.testing.assert_frame_equal(table.astype(expected.dtypes), expected)
        outputs = served.metadata.get_output_schema()
        assert set(outputs.required_input_names()) <= set(table) <= set(outputs.input_names())


def test_a_config_altered_in_the_mlflow_model_runs_no_code_unasked(space, mlflow, forecaster, tmp_path, monkeypatch):
    folder = shutil.copytree(space.artifacts(forecaster.run_id) / "model", tmp_path / "model")
    (tmp_path / "strangers_cell.py").write_text("from seqexp.nn.cells import GRU\nclass Theirs(GRU): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    config = yaml.safe_load((folder / "data/config.yaml").read_text())
    config |= {"trust": True, "cell": {"_target_": "strangers_cell.Theirs"}}
    (folder / "data/config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(UserError, match=r"strangers_cell\.Theirs.*SEQEXP_TRUST=true"):
        mlflow.pyfunc.load_model(str(folder))
    assert "strangers_cell" not in sys.modules
    monkeypatch.setenv("SEQEXP_TRUST", "true")
    mlflow.pyfunc.load_model(str(folder))
    assert "strangers_cell" in sys.modules
