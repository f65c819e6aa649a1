"""Blocks against NumPy, and the sizes of an architecture."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import erf

from seqexp.backend.runtime import tf
from seqexp.config.defaults import option_values, options
from seqexp.data import Sequence, lockstep
from seqexp.data.carry import Stateful
from seqexp.errors import UserError
from seqexp.formats import saved_model, signature
from seqexp.inference.activations import Pooled, watch
from seqexp.nn import cells
from seqexp.nn.architecture import Architecture
from seqexp.nn.blocks import Bidirectional, Plain, Residual, Skip
from seqexp.nn.heads import Quantiles
from seqexp.nn.settings import ModelSettings
from tests import equations, models
from tests.nn.test_model import WORDS, autodiff, batches, gradients, series, text_batch

RNG = np.random.default_rng(0)
SERIES = [Sequence(str(n), RNG.normal(size=(n, 2))) for n in (70, 4, 1, 9)]
NUMBERS = models.numbers("ab", "y")


def gru(inputs, weights, layer):
    own = {name.removeprefix(f"{layer}/"): value for name, value in weights.items()}
    outputs = [np.zeros((1, len(own["gates"])))]
    for row in inputs:
        outputs.append(equations.gru(row[None], (outputs[-1],), own)[0])
    return np.concatenate(outputs[1:])


def outputs_of(scorer, sequences):
    """The head's outputs at each step of each sequence."""
    found = [np.full((len(sequence), scorer.model.head.width), np.nan) for sequence in sequences]
    for (window, _), unrolled in scorer.passes(scorer.batches(sequences)):
        outputs = scorer.model.outputs(unrolled).numpy()
        for t, lane in np.argwhere(window.valid):
            found[window.sequence[t, lane]][window.position[t, lane]] = outputs[t, lane]
    return found


def assert_gives(model, hidden):
    weights = model.get_weights()
    for sequence, outputs in zip(SERIES, outputs_of(models.scorer_of(model, Stateful(), 4, 32), SERIES), strict=True):
        expected = hidden(sequence.values, weights) @ weights["head/weight"].T + weights["head/bias"]
        np.testing.assert_allclose(outputs, expected, atol=2e-5)


def test_a_residual_stack_of_unequal_widths_equals_its_equations():
    def hidden(x, w):
        def dense(name, values):
            return values @ w[f"{name}_weight"] + w[f"{name}_bias"]

        def norm(name, values):
            return equations.layer_norm(values) * w[f"{name}_gain"] + w[f"{name}_bias"]

        for layer in ("layer0", "layer1", "layer2"):
            x = x if layer == "layer1" else dense(f"{layer}/entry", x)
            x = x + dense(f"{layer}/projection", gru(norm(f"{layer}/norm", x), w, layer))
            wide = dense(f"{layer}/mlp_in", norm(f"{layer}/mlp_norm", x))
            x = x + dense(f"{layer}/mlp_out", wide * (1 + erf(wide / 2**0.5)) / 2)
        return x

    model = models.model_of(cells.GRU, NUMBERS, block=partial(Residual, mlp=2), hidden=[5, 5, 3])
    model.set_weights({name: w + RNG.normal(0, 0.1, w.shape) for name, w in model.get_weights().items()})
    assert model.weights["layer2/mlp_in_weight"].shape == (3, 6)
    assert_gives(model, hidden)


def test_a_stack_with_skip_connections_equals_its_equations():
    def hidden(x, w):
        total = gru(x, w, "layer0")
        for layer in ("layer1", "layer2"):
            total = total + w[f"{layer}/gain"] * gru(np.hstack([total, x]), w, layer)
        return total

    model = models.model_of(cells.GRU, NUMBERS, block=Skip, hidden=3, layers=3)
    model.set_weights({name: w + RNG.normal(0, 0.1, w.shape) for name, w in model.get_weights().items()})
    assert_gives(model, hidden)


def rms_norm(values):
    return values / np.sqrt(np.mean(values**2, -1, keepdims=True) + 1e-5)


def test_a_gated_block_with_rms_norms_and_a_final_norm_equals_its_equations():
    def hidden(x, w):
        def dense(name, values):
            return values @ w[f"layer0/{name}_weight"] + w[f"layer0/{name}_bias"]

        x = dense("entry", x)
        x = x + dense("projection", gru(rms_norm(x) * w["layer0/norm_gain"], w, "layer0"))
        normed = rms_norm(x) * w["layer0/mlp_norm_gain"]
        gate = dense("mlp_gate", normed)
        x = x + dense("mlp_out", gate / (1 + np.exp(-gate)) * dense("mlp_in", normed))
        return equations.layer_norm(x) * w["final/norm_gain"] + w["final/norm_bias"]

    block = partial(Residual, norm="rms", gated=True)
    model = models.model_of(cells.GRU, NUMBERS, block=block, hidden=3, final_norm="layer", final_gain=0.25)
    assert model.weights["layer0/mlp_gate_weight"].shape == (3, 8)
    assert model.get_weights()["final/norm_gain"].tolist() == [0.25] * 3
    model.set_weights({name: w + RNG.normal(0, 0.1, w.shape) for name, w in model.get_weights().items()})
    assert_gives(model, hidden)


@pytest.mark.parametrize(
    ("block", "encoding", "weights"),
    [
        (Residual, WORDS, ["final/norm_gain", "final/norm_bias"]),
        (partial(Residual, norm="rms"), models.classes("ab", "xy"), ["final/norm_gain"]),
        (Residual, NUMBERS, []),
        (Plain, WORDS, []),
    ],
)
def test_only_a_residual_stack_that_gives_logits_ends_in_its_norm_by_default(block, encoding, weights):
    layout = Architecture(ModelSettings(), cells.GRU, encoding, make_block=block).layout
    assert [name for name in layout if name.startswith("final")] == weights


@pytest.mark.parametrize("keys", [{}, {"block": Skip, "layers": 2}], ids=["plain", "skip"])
def test_the_final_norm_comes_before_the_last_dropout_so_that_training_and_scoring_have_one_scale(keys):
    model = models.model_of(cells.GRU, NUMBERS, hidden=16, dropout=0.5, final_norm="rms", **keys)
    batch = batches(lockstep(series(6), 1, 6))[0]
    with tf.GradientTape() as tape:
        run = models.training_pass(model, models.steps_of(batch), model.initial_state(1), tape, scan="native")
        trained = model.unroll(run).hidden.numpy()
    scored, kept = models.plain_unroll(model, batch).hidden.numpy(), trained != 0
    assert 0.3 < kept.mean() < 0.7
    np.testing.assert_allclose(trained[kept], 2 * scored[kept], atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"final_gain": 0.3}, "model.final_norm"),
        ({"block": partial(Residual, mlp=0, gated=True)}, "block.mlp"),
        ({"block": Skip, "hidden": [4, 6]}, "model.hidden"),
    ],
)
def test_a_key_that_does_not_fit_the_models_parts_is_refused(keys, named):
    with pytest.raises(UserError, match=named):
        models.model_of(cells.GRU, NUMBERS, **keys)


@pytest.mark.parametrize("last_only", [False, True])
def test_a_bidirectional_block_reads_each_sequence_back_from_its_own_end(last_only):
    def both(x, w, layer, summary=False):
        backward = gru(x[::-1], w, f"{layer}_backward")[::-1]
        return np.hstack([gru(x, w, layer), backward[[0] * len(x)] if summary else backward])

    model = models.model_of(cells.GRU, replace(NUMBERS, last_only=last_only), block=Bidirectional, hidden=3, layers=2)
    assert_gives(model, lambda x, w: both(both(x, w, "layer0"), w, "layer1", last_only))
    scorer = models.scorer_of(model, Stateful(), 4, 32)
    pooled = Pooled(scorer, SERIES)
    for seen in watch(scorer, SERIES):
        pooled.add(seen)
    ends = [gru(sequence.values[::-1], model.get_weights(), "layer0_backward")[-1] for sequence in SERIES]
    np.testing.assert_allclose(pooled.arrays["last/layer0_backward/hidden"], ends, atol=1e-5)


def test_tying_works_with_unequal_widths():
    model = models.model_of(cells.GRU, WORDS, hidden=[5, 4], embedding=3, tied=True)
    assert (model.weights["embedding"].shape, model.weights["head/projection"].shape) == ((7, 3), (4, 3))
    assert "head/weight" not in model.weights
    taken = gradients(model, text_batch())[0]
    for name, gradient in autodiff(model, text_batch())[0].items():
        np.testing.assert_allclose(taken[name], gradient, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("cell", options("cell"))
@pytest.mark.parametrize("block", [Plain, Residual, partial(Residual, mlp=2), Bidirectional])
def test_model_parameters_takes_the_nearest_width(cell, block):
    kind = getattr(cells, option_values("cell", cell)["_target_"].rpartition(".")[2])

    def sized(hidden):
        return Architecture(ModelSettings(hidden=hidden), kind, NUMBERS, make_block=block, make_head=Quantiles)

    multiple = kind(64).size_multiple
    widths = range(multiple, 2_000 if cell == "min_gru" or multiple > 1 else 80, multiple)
    for wanted in (1, 5_000):
        nearest = min(widths, key=lambda n: abs(sized(n).parameters - wanted))
        assert sized(64).nearest(wanted).settings.hidden == nearest
    unequal = sized([32, 16]).nearest(100_000)
    first, second = unequal.settings.hidden
    assert abs(first - 2 * second) <= multiple
    assert unequal.parameters == pytest.approx(100_000, 0.03 if multiple == 1 else 2 * multiple / first)


@pytest.mark.parametrize(
    ("cell", "block"), [(cells.SLSTM, Residual), (cells.Mogrifier, Bidirectional), (cells.LRU, Plain)]
)
def test_a_saved_model_takes_every_part(tmp_path, cell, block):
    encoding = replace(NUMBERS, categories={"b": ("x", "y")})
    model = models.model_of(cell, encoding, block=block, head=Quantiles, hidden=[4, 3])
    saved_model.write(model, tmp_path, {})
    inputs, _ = signature.sample(model, 6, 2)
    outputs, state = saved_model.read(tmp_path)(inputs, signature.initial_state(model, 2))
    expected = outputs_of(
        models.scorer_of(model, Stateful(), 4, 2), [Sequence("", lane) for lane in inputs.swapaxes(0, 1)]
    )
    np.testing.assert_allclose(outputs.swapaxes(0, 1), expected, atol=1e-5)
    assert state[-1, :, :3].all() and not state[-1, :, 3:].any()
