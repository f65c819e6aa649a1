"""A user's part that sees the future, mixes lanes or ignores a key is refused. A block's further loss is learned."""

from functools import partial

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.errors import UserError
from seqexp.nn import GRU, Block, Cell, Head, Step, Weight, leaks
from seqexp.nn.blocks import Bidirectional, Plain, Residual, Skip
from seqexp.nn.heads import Tokens
from seqexp.testing import check_block
from seqexp.training.metrics import Totals
from tests import models
from tests.nn.test_model import WORDS, gradients, text_batch
from tests.resume.runs import TEXT, TINY


def block_that_adds(mixed, causal=True):
    """What is mixed comes in through a gain that starts at 0."""

    class Mixing(Block):
        def weights(self):
            return {"gain": Weight((self.size,), np.zeros_like)}

        def __call__(self, inputs, layer):
            outputs = layer.scan(inputs) if causal else layer.scan(inputs) + layer.scan(inputs, backward=True)
            return outputs + layer.weight("gain") * mixed(outputs)

    Mixing.causal = causal
    return Mixing


def mean_over(axis):
    return lambda values: tf.reduce_mean(values, axis, keepdims=True)


def in_pairs(values):
    return tf.repeat(values[::2] + values[1::2], 2, axis=0)


def earlier(values):
    return tf.pad(values[:-1], [(1, 0), (0, 0), (0, 0)])


def noise(values):
    return tf.constant(np.random.default_rng().standard_normal(values.shape, np.float32))


class Summing(Cell):
    def weights(self, inputs):
        return {"weight_input": Weight((inputs, self.size)), "bias_input": Weight((self.size,))}

    def step(self, projected, state, product):
        return Step(state[0] + projected, (state[0] + projected,), {})


class RightWindow(Summing):
    def window(self, projected, state, valid, resets, product):
        sums = [state[0]]
        for step in range(projected.shape[0]):
            before = tf.where(resets[step][:, None], 0.0, sums[-1])
            sums.append(tf.where(valid[step][:, None], before + projected[step], before))
        return tf.stack(sums[1:]), (sums[-1],)


def window_without(what):
    class Careless(RightWindow):
        def window(self, projected, state, valid, resets, product):
            given = {"state": state, "valid": valid, "resets": resets}
            ignored = {"state": (0 * state[0],), "valid": tf.ones_like(valid), "resets": tf.zeros_like(resets)}
            return super().window(projected, product=product, **given | {what: ignored[what]})

    return Careless


class BackwardWindow(Summing):
    def window(self, projected, state, valid, resets, product):
        return tf.cumsum(projected, reverse=True), state


class CentredRows(Summing):
    def project(self, inputs, product):
        return super().project(inputs - tf.reduce_mean(inputs, 0), product)


class SharedState(Summing):
    def step(self, projected, state, product):
        return super().step(projected, (state[0] - tf.reduce_mean(state[0], 0),), product)


class Peeking(Tokens):
    def outputs(self, hidden, weights):
        return super().outputs(tf.roll(hidden, -1, 0), weights)


class OwnSoftmax(Head):
    predicts = "tokens"

    def sums(self, outputs, targets, scored):
        return {"loss": tf.reduce_sum(outputs)}


class Doubled(Tokens):
    def sums(self, outputs, targets, scored):
        return {"loss": 2 * super().sums(outputs, targets, scored)["loss"]}


class OwnMetrics(Tokens):
    def metrics(self, sums, count):
        return super().metrics(sums, count) | {"nats": float(sums["loss"])}


def model_with(cell=GRU, **parts):
    return models.model_of(cell, WORDS, hidden=4, **parts)


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"block": block_that_adds(mean_over(0))}, "Mixing sees the future"),
        ({"block": block_that_adds(in_pairs)}, "Mixing sees the future"),
        ({"block": block_that_adds(lambda values: tf.stop_gradient(tf.roll(values, 1, 0)))}, "Mixing sees the future"),
        ({"block": block_that_adds(mean_over(1))}, "Mixing mixes lanes"),
        ({"cell": BackwardWindow}, "BackwardWindow sees the future"),
        ({"cell": [GRU, CentredRows], "layers": 2}, "CentredRows sees the future"),
        ({"cell": SharedState}, "SharedState mixes lanes"),
        ({"head": Peeking}, "Peeking sees the future"),
        ({"head": OwnSoftmax, "tied": True}, "model.tied"),
        ({"head": OwnSoftmax, "sampled_words": 3}, "model.sampled_words"),
        ({"head": Doubled, "sampled_words": 3}, "model.sampled_words"),
    ],
)
def test_a_part_that_leaks_or_ignores_a_key_is_refused(parts, named):
    with pytest.raises(UserError, match=named):
        leaks.refuse_leaks(model_with(**parts))


@pytest.mark.parametrize(
    "parts",
    [
        {"block": block_that_adds(earlier)},
        {"block": block_that_adds(noise)},
        {"cell": RightWindow},
        {"cell": partial(Summing, convolution=3), "learned": True},
        {"head": OwnSoftmax},
        {"head": Doubled, "tied": True},
        {"head": OwnMetrics, "tied": True, "sampled_words": 3, "embedding": 3},
    ],
)
def test_a_part_that_reads_only_its_own_past_is_let_by_with_its_weights_unchanged(parts):
    model = model_with(**parts)
    before = model.get_weights()
    leaks.refuse_leaks(model)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("what", ["state", "valid", "resets"])
def test_a_window_form_that_differs_from_the_steps_is_refused(what):
    with pytest.raises(UserError, match=r"Careless.*check_cell"):
        leaks.refuse_leaks(model_with(cell=window_without(what)))


def test_a_subclass_of_the_tokens_head_trains_on_its_own_loss_with_tied_weights():
    own, usual = (gradients(model_with(head=head, tied=True), text_batch())[0] for head in (Doubled, Tokens))
    for name, gradient in usual.items():
        np.testing.assert_allclose(own[name], 2 * gradient, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("block", [Plain, Bidirectional, Skip, Residual, partial(Residual, norm="rms", gated=True)])
def test_the_built_in_blocks_pass_check_block(block):
    check_block(block)


class Twice(Block):
    def __call__(self, inputs, layer):
        return layer.scan(inputs) * layer.scan(inputs)


@pytest.mark.parametrize(
    ("block", "named"),
    [
        (block_that_adds(mean_over(0)), "future"),
        (block_that_adds(mean_over(1)), "lanes"),
        (block_that_adds(mean_over(0), causal=False), "padding"),
        (block_that_adds(earlier), "earlier"),
        (block_that_adds(noise), "random"),
        (Twice, "once"),
    ],
)
def test_check_block_names_what_is_wrong(block, named):
    with pytest.raises(AssertionError, match=named):
        check_block(block)


class Penalised(Block):
    def weights(self):
        return {"size": Weight((1,), lambda drawn: np.full_like(drawn, 3))}

    def __call__(self, inputs, layer):
        squares = tf.ones(inputs.shape[:2]) * layer.weight("size") ** 2
        layer.add_loss("size", squares + tf.where(layer.run.steps.valid, 0.0, np.inf))
        return layer.scan(inputs)


def test_a_blocks_loss_counts_once_for_each_real_step_and_stays_out_of_the_reported_loss():
    model, batch = model_with(block=Penalised, layers=2), text_batch()
    (taken, stepped), totals = gradients(model, batch), Totals()
    assert taken["layer1/size"] == pytest.approx(2 * 3 * 13 / 2)  # 13 real steps in 2 lanes
    totals.add(stepped.sums, 13)
    unrolled = models.plain_unroll(model, batch)
    loss = float(model.sums(unrolled, batch.window.targets, batch.window.scored)["loss"]) / 13
    assert totals.metrics(model.head) == pytest.approx(
        {"loss": loss, "perplexity": np.exp(loss), "targets": 13, "size_loss": 2 * 9}, 1e-5
    )


BLOCKS = """
import tensorflow as tf
from seqexp.nn import Block

class Averaging(Block):
    def __call__(self, inputs, layer):
        return layer.scan(inputs) + tf.reduce_mean(inputs, 0, keepdims=True)

class Scalar(Block):
    def __call__(self, inputs, layer):
        layer.add_loss("balance", tf.reduce_mean(inputs))
        return layer.scan(inputs)

class Constant(Block):
    def __call__(self, inputs, layer):
        layer.add_loss("balance", 0 * inputs[..., 0] + 0.25)
        return layer.scan(inputs)
"""


def test_train_refuses_a_leak_before_it_makes_a_run_and_logs_a_blocks_loss(workspace):
    workspace.write("text.txt", TEXT)
    workspace.write("own_blocks.py", BLOCKS)
    assert "Averaging" in workspace.refusal("train", *TINY, "block._target_=own_blocks.Averaging")
    assert "balance" in workspace.refusal("train", *TINY, "block._target_=own_blocks.Scalar")
    assert not workspace.runs()
    first = workspace.train(*TINY, "block._target_=own_blocks.Constant", "trainer.max_steps=2")
    workspace.command("train", f"resume={first.run_id}", "trainer.max_steps=4", "trust=true")
    metrics = workspace.client.get_run(first.run_id).data.metrics
    assert {name: value for name, value in metrics.items() if "balance" in name} == {"train/balance_loss": 0.25}

    again = f"rerun={first.run_id}", "trust=true"
    assert "Averaging" in workspace.refusal("train", *again, "block._target_=own_blocks.Averaging")
    workspace.write("own_blocks.py", BLOCKS + "\nclass Constant(Averaging):\n    pass\n")
    assert "Constant" in workspace.refusal("train", *again, "edited=true")
    resumed = f"resume={first.run_id}", "trainer.max_steps=6", "trust=true", "edited=true"
    assert "Constant" in workspace.refusal("train", *resumed)
