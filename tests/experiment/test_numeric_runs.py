"""Whole runs on arrays, generators and synthetic data."""

import numpy as np
import pytest

SIMULATION = """
import numpy as np

def noise(seed):
    return np.random.default_rng(seed).normal(size=(4, 20, 1))

def unseeded():
    return noise(0)

def breaks():
    def steps():
        yield from range(49)
        raise ZeroDivisionError("the valve")
    return [steps()]
"""
TINY = ("model.hidden=4", "batching.size=4", "batching.window=8")


def test_recall_needs_the_state_to_be_carried(workspace):
    stateful, stateless = (
        workspace.train("+exp=recall", f"carry={carry}", "trainer.epochs=2").metrics["test/accuracy"]
        for carry in ("stateful", "stateless")
    )
    # Of 49 targets a sequence, 9 are in the first window, and a quarter of the others can be guessed.
    assert stateful > 0.95 and stateless < (9 + 40 / 4) / 49 + 0.03


def test_a_run_logs_its_baselines_and_its_figure_and_warns_last_of_one_that_it_loses_to(workspace, caplog, monkeypatch):
    monkeypatch.setattr("seqexp.base.messages.log.propagate", True)
    np.save(workspace.folder / "ramp.npy", 2.0 * np.arange(200))
    keys = ("data=npy", "data.train=ramp.npy", "task=next_step", "task.horizon=2", "trainer.max_steps=1")
    outcome = workspace.train(*keys, *TINY, "tracking.figures=true")
    logged = workspace.client.get_run(outcome.run_id).data.metrics
    assert logged["test/baseline/last_value"] == pytest.approx(np.sqrt((2**2 + 4**2) / 2), rel=1e-4)
    assert outcome.metrics["test/baseline/ridge"] == logged["test/baseline/ridge"] < logged["test/rmse_lead/1"]
    assert "last_value" in outcome.err and "trainer.max_steps" in outcome.err
    said = caplog.text  # the warnings come last, where they are seen
    assert said.rindex("rmse_lead/1") < said.rindex(outcome.run_id) < said.rindex("last_value")
    assert list(workspace.artifacts(outcome.run_id).rglob("fit*.png"))


def test_new_test_data_is_never_scored_against_the_old_labels(workspace):
    np.save(workspace.folder / "x.npy", np.random.default_rng(0).normal(size=(10, 9, 1)))
    np.save(workspace.folder / "t.npy", np.random.default_rng(1).normal(size=(10, 9, 1)))
    np.save(workspace.folder / "new.npy", np.zeros((10, 9, 1)))
    np.save(workspace.folder / "y.npy", np.arange(10) % 2)
    data = ("data=npy", "data.train=x.npy", "data.labels=y.npy", "data.test=t.npy", "data.test_labels=y.npy")
    outcome = workspace.train(*data, *TINY, "trainer.max_steps=1")
    assert "batching.window=9" in outcome.err
    assert outcome.metrics["test/baseline/majority"] == 0.5
    assert "data.test_labels" in workspace.refusal("evaluate", "run=last", "data.test=new.npy")
    again = workspace.command("evaluate", "run=last", "data.test=new.npy", "data.test_labels=y.npy")
    assert again.metrics["test/accuracy"] == 0.5
    for name in ("x.npy", "t.npy", "y.npy"):
        (workspace.folder / name).rename(workspace.folder / f"moved_{name}")
    others = (
        "run=last",
        "split=valid",
        "data.labels=moved_y.npy",
        "data.test=moved_t.npy",
        "data.test_labels=moved_y.npy",
    )
    moved = workspace.command("evaluate", *others, "data.train=moved_x.npy")
    assert moved.metrics["valid/loss"] == outcome.metrics["valid/loss"]
    assert "train, valid" in workspace.refusal("evaluate", *others, "data.train=new.npy")


def test_a_generator_without_validation_data_has_no_validation(workspace):
    workspace.write("sim.py", SIMULATION)
    data = ("data=generator", "data.train=sim.py:noise", *TINY)
    metrics = workspace.train(*data, "trainer.epochs=2").metrics
    assert metrics["train/targets"] == 4 * 19 and not [key for key in metrics if key.startswith(("valid/", "test/"))]
    assert "trainer.patience" in workspace.refusal("train", *data, "trainer.patience=2")


@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_generator_that_repeats_its_training_steps_is_refused(workspace, split):
    workspace.write("sim.py", SIMULATION)
    keys = ("data=generator", "data.train=sim.py:unseeded", f"data.{split}=sim.py:unseeded")
    assert f"data.{split}" in workspace.refusal("train", *keys)


@pytest.mark.parametrize(("shape", "axes"), [((30, 2, 100), "NFT"), ((12, 200), "NT")])
def test_an_array_that_may_lie_sideways_is_refused_until_its_axes_are_named(workspace, shape, axes):
    np.save(workspace.folder / "x.npy", np.random.default_rng(0).normal(size=shape))
    assert f"data.axes={axes}" in workspace.refusal("train", "data=npy", "data.train=x.npy")
    described = workspace.command("describe", "data=npy", "data.train=x.npy", f"data.axes={axes}").result
    assert (described["splits"]["train"]["lengths"]["max"], described["warnings"]) == (shape[-1], [])


@pytest.mark.parametrize("lengths", [[40] * 120, [3] * 100 + [100] * 20], ids=["equal", "unequal"])
def test_a_target_at_the_last_step_learns_from_the_first_by_default(workspace, lengths):
    labels = np.arange(len(lengths)) % 2
    sequences = [np.r_[2.0 * label - 1, np.zeros(length - 1)] for label, length in zip(labels, lengths, strict=True)]
    np.savez(workspace.folder / "x.npz", *sequences)
    np.save(workspace.folder / "y.npy", labels)
    keys = ("data=npy", "data.train=x.npz", "data.labels=y.npy")
    assert not workspace.command("describe", *keys).result["warnings"]
    assert "batching.window" in workspace.command("describe", *keys, "batching.window=32").result["warnings"][0]
    outcome = workspace.train(*keys, "model.hidden=8", "optim.lr=0.03", "trainer.epochs=15")
    assert outcome.metrics["test/accuracy"] == 1


def test_a_target_with_no_training_value_is_refused(workspace):
    values = np.random.default_rng(0).normal(size=(100, 2))
    values[:90, 1] = np.nan
    np.save(workspace.folder / "x.npy", values)
    assert '"f1"' in workspace.refusal("train", "data=npy", "data.train=x.npy")


@pytest.mark.parametrize("fit_steps", [0, 100])
def test_a_generators_error_fails_the_run_whenever_it_comes(workspace, fit_steps):
    workspace.write("sim.py", SIMULATION)
    data = ("data=generator", "data.train=sim.py:breaks", f"data.fit_steps={fit_steps}")
    outcome = workspace.train(*data, *TINY, status=1)
    assert workspace.client.get_run(outcome.run_id).info.status == outcome.result["status"] == "FAILED"
    assert "sequence 0, step 49" in outcome.err and 'raise ZeroDivisionError("the valve")' in outcome.err
