"""The Python functions, on data in memory, many times in one process."""

import itertools

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.errors import UserError

SMALL = ["model.hidden=8", "batching.size=4", "batching.window=10", "trainer.epochs=1", "tracking.figures=false"]
SERIES = np.random.default_rng(0).normal(size=(12, 70, 2))


@pytest.fixture(autouse=True)
def space(module_workspace, monkeypatch):
    monkeypatch.chdir(module_workspace.folder)
    np.save("series.npy", SERIES)
    return module_workspace


def scores(result):
    return {name: value for name, value in result.metrics.items() if not name.startswith("speed/")}


def test_arrays_in_memory_train_as_their_file_does_and_resume_when_given_again(space):
    keys = [*SMALL, "optim.total_steps=30", "data.valid_share=0.25", "data.test_share=0.25"]
    from_file = seqexp.fit([*keys, "data=npy", "data.train=series.npy", "trainer.epochs=2"])
    run = seqexp.fit(keys, train=list(SERIES)).run_id
    before = seqexp.load(run).predict(SERIES)
    assert "memory" in space.refusal("analyze", f"run={run}")
    assert "memory" in space.refusal("train", f"resume={run}", "trainer.epochs=2")
    with pytest.raises(UserError, match="train"):
        seqexp.fit([f"resume={run}", "trainer.epochs=2"], train=SERIES + 1)
    assert scores(seqexp.fit(f"resume={run} trainer.epochs=2", train=SERIES)) == scores(from_file)
    assert not np.allclose(before, seqexp.load(run).predict(SERIES))
    for name in ("activations.npz", "errors.json", "model/data/errors.json", "model/data/weights/best.npz"):
        ours, theirs = (space.artifacts(one) / name for one in (run, from_file.run_id))
        if name.endswith(".npz"):
            np.testing.assert_equal(dict(np.load(ours)), dict(np.load(theirs)))
        else:
            assert ours.read_text() == theirs.read_text()
    assert space.command("predict", f"run={run}", "input=series.npy").result["rows"] == SERIES.size


def test_a_frame_and_labelled_arrays_give_the_same_run():
    labels = SERIES[:, -1, 0] * 2
    frame = pd.DataFrame(SERIES.reshape(-1, 2), columns=["a", "b"]).assign(
        unit=np.arange(840) // 70, y=labels.repeat(70)
    )
    keys = [*SMALL, "task=regression", "data.valid_share=0", "data.test_share=0", "trainer.score_repeats=true"]
    of_frame = seqexp.fit([*keys, "data.id=unit", "data.target=y"], train=frame, test=frame)
    of_arrays = seqexp.fit(keys, train=(SERIES, pd.Series(labels)), test=(SERIES, labels))
    assert of_frame.metrics["test/rmse"] == pytest.approx(of_arrays.metrics["test/rmse"], rel=1e-5)
    table = seqexp.load(of_frame.run_id).predict_table(frame)
    np.testing.assert_allclose(table["actual"], labels)
    assert (table["score"] ** 2).mean() == pytest.approx(1, rel=1e-4)  # with no validation, by the training errors


def test_data_in_memory_is_described_as_its_file_is(space):
    done = space.command("describe", "data=npy", "data.train=series.npy")
    description = seqexp.describe_data(train=SERIES)
    assert description | {"notes": []} == done.result | {"notes": []}
    assert str(description).replace("train=", "series.npy") in done.out
    assert description["features"]["f1"]["mean"] == pytest.approx(SERIES[..., 1].mean())
    endless = seqexp.describe_data("data.max_steps=50", train=lambda: [itertools.count()])
    assert endless["features"]["f0"]["max"] == 49
    far = seqexp.describe_data(train=pd.DataFrame({"x": [*range(19), 9.9e37]}))
    assert all(named in far["warnings"][-1] for named in ("test", '"x"', "9.9e+37"))


def test_a_frame_is_clustered_as_its_file_is(space):
    frame = pd.DataFrame({"unit": np.arange(840) // 70, "x": SERIES[..., 0].ravel() + 20 * (np.arange(840) < 210)})
    frame = frame[5:]
    frame.to_csv("units.csv", index=False)
    model = seqexp.load(run := seqexp.fit([*SMALL, "data.id=unit"], train=frame).run_id)
    report = seqexp.analyze_run(model, frame, clusters=2)
    assert report.clusters["cluster"].tolist() == [1] * 3 + [0] * 9
    assert "0                9        70  3, 4, 5, 6, 7, ...\n1                3  65 to 70  0, 1, 2\n" in str(report)
    done = space.command("analyze", f"run={run}", "input=units.csv", "clusters=2")
    assert report.metrics == pytest.approx(done.metrics) and str(report).replace("the input", "units.csv") in done.out
    assert (report.write("found").parent / "clusters.csv").read_bytes() == (done.folder / "clusters.csv").read_bytes()
    for keys, named in [({"cluster": 2}, "clusters"), ({"split": "test"}, "split"), ({"run": run}, "load")]:
        with pytest.raises(UserError, match=named):
            seqexp.analyze_run(model, frame, **keys)
    with pytest.raises(UserError, match="analyze_run"):
        seqexp.analyze_run(model)


def test_a_run_on_a_generator_predicts_without_trust(space):
    def sequences():
        yield from SERIES[:4]

    in_memory = seqexp.fit(SMALL, train=sequences)
    space.write("mine.py", "import numpy as np\ndef sequences():\n    yield from np.load('series.npy')[:4]\n")
    named = seqexp.fit([*SMALL, "data=generator", "data.train=mine.py:sequences"])
    space.write("mine.py", "raise SystemExit")
    assert scores(in_memory) == scores(named)
    np.testing.assert_array_equal(*(seqexp.load(one.run_id).predict(SERIES) for one in (in_memory, named)))
    assert space.command("predict", f"run={named.run_id}", "input=series.npy").result["rows"] == SERIES.size
    assert "trust=true" in space.refusal("analyze", f"run={named.run_id}")
    with pytest.raises(UserError, match=r"\b3\b.*\b2\b"):
        seqexp.load(named.run_id).predict([np.zeros((5, 3))])


def test_lines_in_memory_keep_the_level_of_their_experiment():
    result = seqexp.fit(["+exp=char", "cell=gru", "model.dropout=0", *SMALL], train=["abc", "cab"] * 30)
    assert sorted(seqexp.load(result.run_id).classes) == ["\n", "<unk>", "a", "b", "c"]


@pytest.mark.parametrize(
    ("overrides", "data", "named"),
    [
        (pd.DataFrame({"a": [1]}), {}, "train="),
        (SERIES, {}, "train="),
        ({"cell": "gru"}, {"train": SERIES}, "overrides"),
        ([], {"valid": SERIES}, "train="),
        ([], {"train": iter(SERIES)}, "iterator"),
        ([], {"train": "series.npy"}, "path"),
        ([], {"train": SERIES, "test": pd.DataFrame({"a": [1]})}, "kind"),
        (["data=table"], {"train": SERIES}, "data=npy"),
        ([], {"train": (SERIES, [1, 2])}, r"\b2\b.*\b12\b"),
    ],
)
def test_data_that_cannot_be_used_is_refused(overrides, data, named):
    with pytest.raises(UserError, match=named):
        seqexp.fit(overrides, **data)
