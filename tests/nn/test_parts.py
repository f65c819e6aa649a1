"""Rules 1 to 5 of the design, for every cell in every block, with the heads in turn."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.config.composing import compose
from seqexp.config.defaults import option_values, options
from seqexp.config.run_config import Config
from seqexp.data import Dataset, Sequence, lockstep, packed
from seqexp.data.carry import Stateful
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.window import Batch
from seqexp.nn.model import Model
from seqexp.nn.recurrence import has_window
from seqexp.training.optim import SGD
from seqexp.training.step import TrainStep
from tests import models

LENGTHS = [8, 3, 1, 5, 2]
HEADS = [head for head in options("head") if head != "auto"]
CASES = [
    (cell, block, heads[turn % len(heads)])
    for turn, (block, cell) in enumerate(product(options("block"), options("cell")))
    for heads in [[head for head in HEADS if (block, head) != ("bidirectional", "tokens")]]
]


def dataset_for(head, rng):
    if head == "tokens":
        texts = [Sequence(str(n), rng.integers(5, size=n + 1).astype(np.int32)) for n in LENGTHS]
        return Dataset(texts, vocabulary=Vocabulary(("<eos>", "<unk>", "a", "b", "c"), "word"))
    label = {"classes": lambda n: rng.integers(3, size=(n, 1)), "labels": lambda n: rng.integers(2, size=(n, 2))}
    label = label.get(head, lambda n: rng.normal(size=(n, 2)))
    series = [Sequence(str(n), np.c_[rng.normal(size=(n, 2)), rng.integers(3, size=n)], label(n)) for n in LENGTHS]
    return Dataset(series, categories={"f2": ("x", "y")})


@pytest.fixture(scope="module")
def defaults():
    return compose("train", [])


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, defaults):
    groups = dict(zip(("cell", "block", "head"), request.param, strict=True))
    keys = {"model.hidden": 4, "model.embedding": 2, "model.init_scale": 0.6, "carry.initial": "learned"}
    keys |= {"block.mlp": 2} if groups["block"] == "residual" else {}
    values = defaults.values | {group: option_values(group, name) for group, name in groups.items()}
    config, dataset = Config(values, groups).changed(keys), dataset_for(groups["head"], np.random.default_rng(0))
    if has_window(config.cell(4)):  # which a learned initial state would leave unused
        config = config.changed({"carry.initial": "zeros", "model.hidden": 2 * config.cell(4).size_multiple})
    task = config.task.fitted(dataset)
    model = Model(config.architecture(task))
    return SimpleNamespace(task=task, model=model, sequences=dataset.train, causal=model.architecture.causal)


def batches(case, sequences, batching=lambda steps: lockstep(steps, 5, 8), pad=0):
    for window in case.task.encoded(batching([case.task.steps(sequence, n) for n, sequence in enumerate(sequences)])):
        inputs = window.inputs.copy()
        inputs[~window.valid] = pad if inputs.dtype.kind == "f" else 10**6
        yield Batch(replace(window, inputs=inputs), window.start)


def run(case, given):
    """Each step's outputs and gates by its sequence and position, and the summed loss."""
    model, found, loss = case.model, {}, 0.0
    for (window, _), unrolled in models.scorer_of(model, Stateful(), 8, 5).passes(given):
        outputs = model.outputs(unrolled)
        loss += float(model.head.sums(outputs, window.targets, window.scored)["loss"])
        places = zip(window.sequence[window.valid].tolist(), window.position[window.valid].tolist(), strict=True)
        found |= zip(places, np.concatenate([outputs, *unrolled.gates.values()], -1)[window.valid], strict=True)
    return found, loss


def test_every_head_meets_every_block():
    assert {case[1:] for case in CASES} == set(product(options("block"), HEADS)) - {("bidirectional", "tokens")}


def test_rules_1_and_2_padding_is_invisible_and_each_target_counts_once(case):
    together, loss = run(case, batches(case, case.sequences, pad=np.nan))
    assert len(together) == sum(LENGTHS)
    for number, sequence in enumerate(case.sequences):
        alone, own = run(case, batches(case, [sequence]))
        loss -= own
        for (_, position), row in alone.items():
            np.testing.assert_allclose(together[number, position], row, atol=2e-5, equal_nan=False)
    assert loss == pytest.approx(0, abs=1e-4)


def test_rule_3_the_state_goes_in_and_comes_out_wherever_a_window_ends(case):
    sequences = case.sequences * 3
    whole, _ = run(case, batches(case, sequences))

    def in_pieces(steps):  # of one shape, so that nothing is compiled again
        for window in packed(steps, 5, 3) if case.causal else lockstep(steps[::-1], 5, 8):
            fields = {name: getattr(window, name) for name in window.__slots__}
            yield replace(
                window, **{n: np.pad(a, [(0, 8 - len(a))] + [(0, 0)] * (a.ndim - 1)) for n, a in fields.items()}
            )

    cut, _ = run(case, batches(case, sequences, in_pieces))
    np.testing.assert_allclose([cut[place] for place in whole], list(whole.values()), atol=2e-5)


def test_rules_1_3_and_4_hold_in_training_whose_gradient_is_autodiffs(case):
    model, (batch,) = case.model, batches(case, case.sequences, pad=np.nan)
    before, step = model.get_weights(), TrainStep(model, SGD(lr=1, clip=None))

    def autodiff():
        with tf.GradientTape() as tape:
            unrolled = models.plain_unroll(model, batch)
            loss = model.head.sums(model.outputs(unrolled), batch.window.targets, batch.window.scored)["loss"] / 5
        return {name: tf.convert_to_tensor(d) for name, d in tape.gradient(loss, model.weights).items()}, unrolled.state

    (expected, state), after = autodiff(), []
    for stale in (0.0, 9.0):  # every lane starts a sequence, so what was carried in is gone
        stepped = step(batch, {name: part + stale for name, part in model.initial_state(5).items()}, 0, 1.0)
        after.append(model.get_weights())
        model.set_weights(before)
    np.testing.assert_equal(*after)
    for name, gradient in expected.items():
        size = max(np.abs(gradient).max(), 1)
        np.testing.assert_allclose(
            before[name] - after[0][name], gradient, atol=1e-4 * size, equal_nan=False, err_msg=name
        )
    for name, part in state.items():
        np.testing.assert_allclose(stepped.state[name], part, atol=2e-5, err_msg=name)


def test_rule_5_only_a_bidirectional_block_sees_the_future(case):
    first = case.sequences[0]
    other = replace(first, values=np.concatenate([first.values[:4], first.values[:3:-1]]))
    (ours, _), (theirs, _) = (run(case, batches(case, [sequence])) for sequence in (first, other))
    assert all(np.array_equal(ours[0, t], theirs[0, t]) for t in range(4)) == case.causal
    assert not all(np.array_equal(ours[0, t], theirs[0, t]) for t in range(4, 8))


def test_rule_5_other_test_data_changes_no_weight(workspace):
    rng, weights = np.random.default_rng(0), []

    def write(name, kinds, shift):
        rows = [f"{n // 6},{rng.normal(shift):.2f},{rng.choice(list(kinds))},{n % 3 == 0}" for n in range(60)]
        workspace.write(name, "\n".join(["id,x,kind,y", *rows]))

    write("train.csv", "ab", 0)
    keys = ["data=table", "data.train=train.csv", "data.test=test.csv", "data.id=id", "data.target=y", "head=classes"]
    keys += ["data.categories=[kind]", "head.weights=balanced", "model.parameters=300", "block=bidirectional"]
    for kinds, shift in (("ab", 0), ("bcdef", 50)):
        write("test.csv", kinds, shift)
        run = workspace.train(*keys, "trainer.epochs=2").run_id
        weights.append(dict(np.load(workspace.artifacts(run) / "weights" / "best.npz")))
    np.testing.assert_equal(*weights)
