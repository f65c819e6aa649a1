"""The classic tests of memory: each target is worked out anew from the inputs, and each baseline from the odds."""

import numpy as np
import pytest

import seqexp
from seqexp.data.dataset import checksum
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


def test_mqar_asks_once_for_each_keys_value_and_scores_nothing_else():
    dataset = Synthetic(kind="mqar", sequences=200, min_length=12, max_length=20, cues=11, items=4).read("auto")
    task = Auto().fitted(dataset)
    assert task.encoding.classes == ("10", "5", "6", "7", "8", "9") and len(task.encoding.categories["f0"]) == 10
    for one in dataset.train:
        tokens = one.values[:, 0].astype(int).tolist()
        pairs = dict(zip(tokens[:8:2], tokens[1:8:2], strict=True))
        assert sorted(pairs) == sorted(token for token in tokens[8:] if token) == [1, 2, 3, 4]
        assert one.labels[:, 0].tolist() == [""] * 8 + [str(pairs.get(token, "")) for token in tokens[8:]]


def test_the_target_of_permutations_is_the_product_of_their_matrices():
    dataset = Synthetic(kind="permutations", sequences=30, min_length=9, max_length=9, items=4).read("auto")
    names = dataset.categories["f0"]
    assert len(set(names)) == len(Auto().fitted(dataset).encoding.classes) == 24
    matrices = {name: np.eye(4)[["ABCD".index(letter) for letter in name]] for name in names}
    for one in dataset.train:
        product = np.eye(4)
        for token, label in zip(one.values[:, 0], one.labels[:, 0], strict=True):
            product = matrices[names[int(token) - 1]] @ product
            np.testing.assert_array_equal(matrices[label], product)


def test_a_test_length_changes_the_test_alone():
    usual, longer = (Synthetic(kind="copy", sequences=40, test_length=length).read("auto") for length in (None, 200))
    assert [checksum(usual.train), checksum(usual.valid)] == [checksum(longer.train), checksum(longer.valid)]
    assert [len(one) for one in longer.test] == [200] * 4


def test_permutations_are_tested_on_longer_sequences_and_evaluate_takes_other_lengths(workspace):
    run = workspace.train("+exp=permutations", "data.sequences=100", "model.layers=1", "trainer.max_steps=1")
    assert (run.metrics["valid/targets"], run.metrics["test/targets"]) == (5 * 32, 5 * 128)
    assert workspace.command("evaluate", "run=last", "data.max_length=40").metrics["test/targets"] <= 5 * 40


@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "copy", "min_length": 6},
        {"kind": "copy", "test_length": 6},
        {"kind": "associative", "items": 5},
        {"kind": "mqar", "cues": 7},
        {"kind": "mqar", "cues": 64, "items": 21},
        {"kind": "permutations", "items": 8},
    ],
)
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
