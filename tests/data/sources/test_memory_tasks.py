"""The classic tests of memory: each target is worked out anew from the inputs, and each baseline from the odds."""

import numpy as np
import pytest

import seqexp
from seqexp.data.sources.synthetic import Synthetic
from seqexp.errors import UserError
from seqexp.tasks.auto import Auto


def added(values):
    first, second = np.flatnonzero(values[:, 1])
    assert first < len(values) // 2 <= second
    return [pytest.approx(values[first, 0] + values[second, 0])]


def copied(values):
    assert np.flatnonzero(values.any(1)).tolist() == [0, 1, 2, len(values) - 4] and values[-4, -1]
    return [""] * (len(values) - 3) + ["ABCD"[row.argmax()] for row in values[:3]]


def counted(values):
    return ["odd" if values.ravel().tolist().count(1) % 2 else "even"]


def recalled(values):
    pairs = {row[:4].argmax(): "ABCD"[row[4:].argmax()] for row in values[:-1] if row.any()}
    assert len(pairs) == 3 and values[-1].sum() == 1
    return [pairs[values[-1].argmax()]]


@pytest.mark.parametrize(
    ("kind", "solved", "baseline"),
    [
        ("adding", added, {"mean": (1 / 6) ** 0.5}),
        ("copy", copied, {"majority": 1 / 4}),
        ("parity", counted, {"majority": 1 / 2}),
        ("associative", recalled, {"majority": 1 / 4}),
    ],
)
def test_the_inputs_decide_the_targets_and_the_baseline_is_chance(kind, solved, baseline):
    dataset = Synthetic(kind=kind, sequences=3000, test_share=0.5, min_length=7, max_length=12).read("auto")
    assert {len(one) for one in dataset.train} == set(range(7, 13))
    for one in dataset.train[:200]:
        assert one.labels[:, 0].tolist() == solved(one.values)
    scores = {found.name: found.score for found in Auto().fitted(dataset).baselines(dataset.train, dataset.test)}
    assert scores == pytest.approx(baseline, abs=0.03)


@pytest.mark.parametrize("keys", [{"kind": "copy", "min_length": 6}, {"kind": "associative", "items": 5}])
def test_items_that_do_not_fit_are_refused(keys):
    with pytest.raises(UserError, match=r"data\.items"):
        Synthetic(**keys).read("auto")


def test_a_run_is_scored_on_longer_sequences_than_it_trained_on(workspace):
    keys = "data.sequences=100", "model.hidden=4", "trainer.max_steps=2"
    run = workspace.train("+exp=adding", "data.min_length=6", "data.max_length=8", *keys).run_id
    done = workspace.command("evaluate", "run=last", "data.min_length=30", "data.max_length=30")
    longer = Synthetic(kind="adding", sequences=100, min_length=30, max_length=30).read("auto").test
    predicted = seqexp.load(run, workspace.uri).predict([one.values for one in longer])
    errors = [sums[-1] - one.labels[0] for sums, one in zip(predicted, longer, strict=True)]
    assert done.metrics["test/rmse"] == pytest.approx(np.mean(np.square(errors)) ** 0.5, rel=1e-5)
    assert "evaluate-min_length_30-max_length_30/test/rmse" in workspace.client.get_run(run).data.metrics
    assert "data.max_length=8" in workspace.refusal("evaluate", "run=last", "data.min_length=30")
    assert "data.max_length=many" in workspace.refusal("evaluate", "run=last", "data.max_length=many")
    assert "data.max_length" in workspace.refusal("evaluate", "run=last", "data.max_length=9", "data.test=a.npy")
