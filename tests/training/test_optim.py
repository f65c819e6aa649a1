import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.nn.cell import Weight
from seqexp.nn.cells import GRU
from seqexp.training.optim import SGD, AdamW, Muon, Optim
from seqexp.training.step import TrainStep
from tests import models
from tests.nn.test_model import WORDS, autodiff, build, gradients, text_batch
from tests.resume.runs import TEXT, TINY, essence, without_curves


def test_the_tutorials_schedule_halves_from_the_fifth_epoch():
    optim = SGD(lr=1, schedule="exponential", decay=0.5, flat_epochs=4)
    assert [optim.rate(0, epoch, 0, 100) for epoch in range(7)] == [1, 1, 1, 1, 0.5, 0.25, 0.125]


def test_the_linear_schedule_warms_up_holds_and_falls():
    optim = SGD(lr=2, schedule="linear", warmup=0.2, cooldown=0.5)
    expected = [1, 2, 2, 2, 2, 2, 1.6, 1.2, 0.8, 0.4, 0.4]
    assert [optim.rate(step, 0, 0, 10) for step in range(11)] == pytest.approx(expected)


def test_without_a_length_the_rate_is_constant():
    assert {SGD(lr=2, warmup=0.2).rate(step, 0, 0, None) for step in (0, 5, 5000)} == {2}


def test_the_cosine_schedule_warms_up_falls_along_half_a_wave_and_stays_at_its_last_rate():
    optim = SGD(lr=2, schedule="cosine", warmup=0.25)
    expected = [1, 2, 2, 1 + 3**0.5 / 2, 1.5, 1, 0.5, 1 - 3**0.5 / 2, 1 - 3**0.5 / 2]
    assert [optim.rate(step, 0, 0, 8) for step in range(9)] == pytest.approx(expected)


def orthogonalised(matrix):
    """Newton-Schulz steps act on each singular value alone."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def test_muon_orthogonalises_the_layers_matrices_and_leaves_the_rest_to_adamw():
    model, batch = build(encoding=WORDS, layers=1, embedding=20), text_batch()
    step = TrainStep(model, Muon(lr=0.1, clip=None, weight_decay=0.2, momentum=0.8, beta1=0.5, epsilon=0.01))
    matrices = {"layer0/weight_input", "layer0/gates", "layer0/candidate"}  # a tall, a wide and a square one
    mean, square = dict.fromkeys(model.weights, 0), dict.fromkeys(model.weights, 0)
    for t in (1, 2):
        before, raw = model.get_weights(), autodiff(model, batch)[0]
        step(batch, model.initial_state(2), t, 0.1)
        for name, d in raw.items():
            if name in matrices:
                mean[name] = 0.8 * mean[name] + d
                change = 0.2 * max(d.shape) ** 0.5 * orthogonalised(d + 0.8 * mean[name])
            else:
                mean[name] = 0.5 * mean[name] + 0.5 * d
                square[name] = 0.999 * square[name] + 0.001 * d**2
                change = mean[name] / (1 - 0.5**t) / (np.sqrt(square[name] / (1 - 0.999**t)) + 0.01)
            expected = before[name] - 0.1 * (change + 0.2 * before[name] * (d.ndim > 1))
            np.testing.assert_allclose(model.weights[name], expected, atol=2e-5, err_msg=name)
    assert {name for name in step.slots if name.partition("/")[2] in matrices} == {f"momentum/{m}" for m in matrices}


def test_a_groups_factors_apply_and_the_longer_start_wins():
    model, batch = build(encoding=WORDS, layers=1), text_batch()
    groups = {"layer0/gates": {"lr": 3}, "layer": {"lr": 0.5, "weight_decay": 2}, "head": {"weight_decay": 0}}
    taken = gradients(model, batch, TrainStep(model, SGD(lr=1, clip=None, weight_decay=0.1, groups=groups)))[0]
    raw, weights = autodiff(model, batch)[0], model.get_weights()
    expected = {"embedding": (1, 0.1), "layer0/gates": (3, 0.2), "layer0/candidate": (0.5, 0.2), "head/weight": (1, 0)}
    for name, (lr, decay) in (expected | {"layer0/bias_input": (0.5, 0)}).items():
        np.testing.assert_allclose(taken[name], lr * (raw[name] + decay * weights[name]), atol=2e-5, err_msg=name)


def test_a_layers_number_counts_whole():
    weights = dict.fromkeys(["layer1/gates", "layer1_backward/gates", "layer10/gates"], Weight((2, 2)))
    assert list(SGD(lr=1, frozen="layer1").rules(weights)) == ["layer10/gates"]


@pytest.mark.parametrize("tied", [False, True])
def test_frozen_weights_stay_and_have_no_slots_and_no_part_in_the_norm(tied):
    model, batch = build(encoding=WORDS, tied=tied), text_batch()
    before, raw = model.get_weights(), autodiff(model, batch)[0]
    trained = {name for name in before if name.startswith(("layer1", "head"))}
    step = TrainStep(model, AdamW(lr=0.1, weight_decay=0.5, average=0.9, frozen=["embedding", "layer0"]))
    norm = step(batch, model.initial_state(2), 0, 0.1).gradient_norm
    assert norm == pytest.approx(np.sqrt(sum((raw[name] ** 2).sum() for name in trained)), 1e-5)
    assert {name.partition("/")[2] for name in step.slots} == trained
    for after in (model.get_weights(), step.weights_to_score()):
        assert {name for name in before if not np.array_equal(before[name], after[name])} == trained


class SignsInLayers(Optim):
    def direction(self, gradient, slots, updates):
        return tf.sign(gradient), slots

    def for_weight(self, name, shape):
        return self if name.startswith("layer") else SGD(lr=3 * self.lr)


def test_a_users_optimizer_chooses_another_by_a_weights_name():
    model, batch = models.model_of(GRU, WORDS, hidden=2), text_batch()
    taken = gradients(model, batch, TrainStep(model, SignsInLayers(lr=0.1, clip=None)))[0]
    for name, d in autodiff(model, batch)[0].items():
        np.testing.assert_allclose(taken[name], np.sign(d) if "layer" in name else 3 * d, atol=1e-5, err_msg=name)


def test_muon_with_groups_and_frozen_weights_resumes_bit_for_bit(workspace):
    workspace.write("text.txt", TEXT)
    keys = [*TINY, "optim=muon", "optim.frozen=[embedding]", "optim.groups={head/bias:{lr:2}}", "optim.average=0.9"]
    straight = essence(workspace, workspace.train(*keys, "trainer.max_steps=12"))
    first = workspace.train(*keys, "trainer.max_steps=5")
    resumed = essence(workspace, workspace.command("train", f"resume={first.run_id}", "trainer.max_steps=12"))
    assert without_curves(resumed) == without_curves(straight)


@pytest.mark.parametrize(
    "key",
    [
        "optim.frozen=[layer1]",
        "optim.frozen=[embedding,layer,head]",
        "optim.groups={embeding:{lr:2}}",
        "optim.groups={embedding:{rate:2}}",
        "optim.groups={embedding:{lr:-1}}",
    ],
)
def test_groups_and_frozen_weights_that_make_no_sense_are_refused(workspace, key):
    workspace.write("text.txt", TEXT)
    assert key.partition("=")[0] in workspace.refusal("train", *TINY, key)
    assert not workspace.runs()
