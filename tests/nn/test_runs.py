"""All that a run can do, with blocks, cells and heads beyond the plain ones; and what is refused."""

import re
from itertools import islice

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.config.composing import compose
from seqexp.config.defaults import option_values, options
from seqexp.config.run_config import Config
from seqexp.experiment.preparation import prepared
from seqexp.nn.model import Model
from seqexp.training.step import TrainStep
from tests.resume.runs import essence

RNG = np.random.default_rng(0)
LOG = pd.DataFrame({"id": np.repeat(list("abcdefghij"), 12), "x": RNG.normal(size=120), "kind": ["007", "7"] * 60})
LOG["y"], LOG["fault"] = LOG.x + RNG.normal(size=120), (LOG.x > 0).astype(int)
TABLE = ("data=table", "data.train=log.csv", "data.id=id", "data.features=[x]")
NUMBERS, CLASSES = (*TABLE, "data.target=y", "task=regression"), (*TABLE, "data.target=fault", "task=classification")
NEW = (
    *(*NUMBERS, "data.categories=[kind]", "cell=slstm", "block=residual", "block.mlp=2", "head=quantiles"),
    *("model.parameters=900", "model.dropout=0.1", "batching.size=2", "batching.window=5", "trainer.epochs=2"),
)


@pytest.fixture(scope="module")
def space(module_workspace):
    module_workspace.write("log.csv", LOG.to_csv(index=False))
    return module_workspace


@pytest.fixture(scope="module")
def run(space):
    return space.train(*NEW)


def test_a_run_of_new_parts_resumes_exactly_and_evaluates_to_its_own_score(space, run):
    stopped = space.train(*NEW, "trainer.max_steps=13")
    resumed = space.train(f"resume={stopped.run_id}", "trainer.max_steps=null")
    ours, theirs = (essence(space, outcome) for outcome in (run, resumed))
    assert all(ours[key] == theirs[key] for key in ("best", "last", "test/pinball"))
    scored = space.command("evaluate", f"run={run.run_id}").metrics
    assert scored["test/pinball"] == pytest.approx(run.metrics["test/pinball"])


def test_its_gates_reach_mlflow_and_analyze(space, run):
    assert 0 < space.client.get_run(run.run_id).data.metrics["gates/layer0/keep/mean"] < 1
    folder = space.command("analyze", f"run={run.run_id}", "input=log.csv", "tracking.figures=false").folder
    assert {"mean/layer0/keep", "last/layer0/normaliser"} <= set(np.load(folder / "activations.npz"))


def test_predict_a_stream_and_the_served_model_agree_on_it(space, run):
    import mlflow

    space.command("predict", f"run={run.run_id}", "input=log.csv", "output=predicted.csv")
    table = pd.read_csv(space.folder / "predicted.csv")
    assert (table["q0.1"] < table.prediction).all() and (table.prediction < table["q0.9"]).all()
    served = mlflow.pyfunc.load_model(str(space.artifacts(run.run_id) / "model")).predict(LOG[["id", "x", "kind"]])
    np.testing.assert_allclose(served[["q0.1", "prediction"]], table[["q0.1", "prediction"]], atol=1e-4)
    model = seqexp.load(run.run_id, space.uri)
    first = model.stream()
    rows = [first.feed(LOG[:7]), model.stream(first.state).feed(LOG[7:12])]
    np.testing.assert_allclose(np.concatenate(rows)[:, 0], table.prediction[:12], atol=1e-4)


def test_onnx_refuses_it_by_name_and_a_saved_model_takes_it(space, run):
    refusal = space.refusal("export", f"run={run.run_id}", "format=onnx")
    assert "cell=slstm" in refusal and "format=saved_model" in refusal
    assert space.command("export", f"run={run.run_id}", "format=saved_model").result["difference"] < 1e-4


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        (("+exp=smoke", "data.lines=60", "block=bidirectional"), "task=next_token.*block=plain"),
        ((*TABLE, "block=bidirectional"), "task=next_step.*block=plain"),
        ((*CLASSES, "block=bidirectional", "carry=stateless"), "carry=stateful"),
        ((*CLASSES, "block=bidirectional", "batching=packed"), "batching=lockstep batching.window=12"),
        ((*CLASSES, "head=point"), "head=auto.*task=regression"),
        ((*NUMBERS, "head.weights=balanced"), "head.weights.*head=point.*task=classification"),
        ((*NUMBERS, "trainer.objective=macro_f1"), "trainer.objective.*loss, mae, rmse"),
        ((*NUMBERS, "cell=lru", "model.recurrent_dropout=0.1"), "model.recurrent_dropout=0"),
        ((*NUMBERS, "model.hidden=[4,4]", "model.layers=3"), "model.layers=2"),
        ((*NUMBERS, "block.mlp=2"), "block.mlp"),
    ],
)
def test_a_senseless_combination_is_refused_with_its_cure_and_leaves_no_run(space, keys, cure):
    before = len(space.runs())
    assert re.search(cure, space.refusal("train", *keys), re.DOTALL) and len(space.runs()) == before


OWN_HEAD = """
from seqexp.nn.heads import Point

class Contrary(Point):
    higher_is_better = ("badness",)

    def metrics(self, sums, count):
        return super().metrics(sums, count) | {"badness": float(sums["loss"]) / count}
"""


def test_a_users_metric_chooses_prunes_and_ranks_in_the_direction_that_their_head_declares(space):
    space.write("mine/contrary.py", OWN_HEAD)
    space.write("mine/head/contrary.yaml", "_target_: contrary.Contrary")
    keys = (*TABLE, "data.target=fault", "task=regression", "head=contrary", "trainer.objective=badness")
    keys += ("model.hidden=4", "trainer.epochs=3", "search.trials=5", "search.prune_after=1", "search.sampler=random")
    keys += ("search.seed=1",)
    trials = space.train("-m", "--config-dir", "mine", *keys, "optim.lr=interval(0.001,0.1)").result["trials"]
    curves = [[point.value for point in space.client.get_metric_history(t["run_id"], "valid/loss")] for t in trials]
    assert [trial["score"] for trial in trials] == pytest.approx(list(map(max, curves)))
    bar = np.percentile([curve[0] for curve in curves[:3]], 75)
    assert [trial["pruned"] for trial in trials[3:]] == [curve[0] < bar for curve in curves[3:]]
    assert any(trial["pruned"] for trial in trials)
    means = [group["mean"] for group in space.command("compare", "sweep=last").result["groups"]]
    assert means == sorted(set(means), reverse=True) and len(means) == sum(not trial["pruned"] for trial in trials)


@pytest.fixture(scope="module")
def characters(tmp_path_factory):
    """In its words, a letter is followed by either of two others, and the letter before it says which."""
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("".join(RNG.choice(["abc", "dbe", "fgh", "igj"], 4000)))
    keys = ["data=characters", f"data.train={path}", "block=residual", "model.parameters=100000"]
    return compose("train", [*keys, "batching.size=8", "batching.window=8"])


@pytest.mark.parametrize("cell", options("cell"))
def test_each_cell_comes_within_3_percent_of_100000_weights_and_learns_characters(characters, cell):
    keys = option_values("cell", cell)
    if "heads" in keys:  # four would leave too few widths to choose from
        keys = keys | {"heads": 2}
    with prepared(Config(characters.values | {"cell": keys}, characters.choices)) as data:
        model = Model(data.architecture)
        assert sum(weight.size for weight in model.get_weights().values()) == pytest.approx(100_000, 0.03)
        step, state, losses = TrainStep(model, data.config.optim), model.initial_state(8), []
        for number, batch in enumerate(islice(data.feed.epoch(0), 80)):
            state, sums, _ = step(batch, state, number, 0.003)
            losses.append(sums["loss"] / 64 / np.log(2))
    assert np.mean(losses[-20:]) < 0.85  # the best is 2/3 bit, and 1 for a model with no memory
