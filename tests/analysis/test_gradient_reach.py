"""Reach and context: against closed forms on a linear cell, against a plain unroll, and through the command."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import seqexp
from seqexp.analysis import gradient_reach as reach
from seqexp.analysis.truncation import Truncation
from seqexp.backend.runtime import tf
from seqexp.data.carry import Stateful, Stateless
from seqexp.data.dataset import Sequence
from seqexp.nn.cell import Cell, Step, Weight
from seqexp.nn.cells import LSTM, Attention, GatedDelta
from seqexp.nn.passes import Pass, Steps
from tests import models

KEEP, LAGS = np.float32([0.97, 0.8, -0.5]), 12
_rng = np.random.default_rng(0)
SERIES = [Sequence(str(n), _rng.normal(size=(n, 2)), _rng.normal(size=(n, 1))) for n in (110, 5, 70)]
SERIES[0].labels[40:50] = np.nan


class Linear(Cell):
    def weights(self, inputs):
        return {"weight_input": Weight((inputs, self.size)), "bias_input": Weight((self.size,))}

    def step(self, projected_BG, state, product):
        hidden_BH = KEEP * state[0] + projected_BG
        return Step(hidden_BH, (hidden_BH,), {})


@pytest.fixture(scope="module")
def linear():
    return models.model_of(Linear, models.numbers("ab", "y"), hidden=3, init_scale=0.9)


def errors(model, context, reset_every, sequences=SERIES):
    """Each target's error after its last `context` steps, as a sum of powers, and its steps since a reset."""
    w, found = model.get_weights(), []
    for sequence in sequences:
        projected = sequence.values @ w["layer0/weight_input"] + w["layer0/bias_input"]
        for t in np.flatnonzero(~np.isnan(sequence.labels[:, 0])):
            age = t % reset_every + 1
            hidden = sum(KEEP**back * projected[t - back] for back in range(min(context, age)))
            found.append((hidden @ w["head/weight"][0] + w["head/bias"][0] - sequence.labels[t, 0], age))
    return np.transpose(found)


@pytest.mark.parametrize(("carry", "reset_every", "longest"), [(Stateful(), 999, 110), (Stateless(), 7, 7)], ids=repr)
def test_on_a_linear_cell_both_curves_are_the_closed_form(linear, carry, reset_every, longest, monkeypatch):
    monkeypatch.setattr(reach, "_MAX_LANES", 100)  # two groups, and the second not full
    curves = reach.measure(models.scorer_of(linear, carry, window=7, size=2), SERIES, LAGS)
    (error, age), head = errors(linear, 999, reset_every), linear.get_weights()["head/weight"][0]
    lags = range(1, min(LAGS + 1, longest))
    norms = [2 * np.abs(error[age > lag]) * np.linalg.norm(head * KEEP**lag) for lag in lags]
    np.testing.assert_allclose(curves.gradients, [at_lag.mean() for at_lag in norms], rtol=1e-4)
    assert curves.beyond(5) == pytest.approx(sum(map(np.sum, norms[4:])) / sum(map(np.sum, norms)), rel=1e-4)
    assert list(curves.scores) == [size for size in (1, 2, 3, 4, 6, 7, 8, 12, 110) if size <= longest]
    for size, scores in curves.scores.items():
        assert scores["rmse"] == pytest.approx(np.mean(errors(linear, size, reset_every)[0] ** 2) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("cell", [Attention(4, heads=1, span=40), GatedDelta(4, heads=2)], ids=["attention", "delta"])
def test_a_large_state_is_scored_in_windows_as_it_is_step_by_step(cell, monkeypatch):
    model = models.model_of(lambda _: cell, models.numbers("ab", "y"), hidden=4, init_scale=0.9)
    scorer = models.scorer_of(model, Stateful(), window=7, size=4)
    by_steps = reach.measure(scorer, SERIES, 40)
    monkeypatch.setattr(reach, "_MAX_NUMBERS", 40 * (model.state_size + 2) * 11)  # 11 lanes
    by_windows = reach.measure(scorer, SERIES, 40)
    assert list(by_windows.scores) == list(by_steps.scores)
    for size, scores in by_steps.scores.items():
        assert by_windows.scores[size] == pytest.approx(scores, rel=1e-4)
    assert 18 <= by_windows.counts[0] <= 22 < by_steps.counts[0]


def test_with_a_large_state_the_gradients_are_of_targets_spread_over_the_sample(linear, monkeypatch):
    monkeypatch.setattr(reach, "_MAX_NUMBERS", LAGS * 5 * 4)  # 4 lanes
    sequence = Sequence("", SERIES[2].values, np.where(np.arange(70)[:, None] >= 50, SERIES[2].labels, np.nan))
    curves = reach.measure(models.scorer_of(linear, Stateful(), window=7, size=2), [sequence], LAGS)
    error, head = errors(linear, 999, 999, [sequence])[0][::5], linear.get_weights()["head/weight"][0]
    expected = [2 * np.abs(error).mean() * np.linalg.norm(head * KEEP**lag) for lag in range(1, LAGS + 1)]
    np.testing.assert_allclose(curves.gradients, expected, rtol=1e-4)


def test_reach_is_the_gradient_by_every_layers_whole_state():
    model = models.model_of(LSTM, models.numbers("ab", "y"), hidden=3, layers=2, init_scale=0.9)
    values, labels = np.float32(SERIES[1].values), np.array([[np.nan]] * 4 + [[0.5]])
    curves = reach.measure(models.scorer_of(model, Stateful(), 2, 1), [Sequence("0", values, labels)], LAGS)

    def unroll(inputs, state):
        valid = tf.ones((len(inputs), 1), bool)
        return model.unroll(model.begin(Pass, Steps(tf.constant(inputs[:, None]), valid, ~valid), state))

    for lag, found in zip(range(1, 5), curves.gradients, strict=True):
        state = unroll(values[:-lag], model.initial_state(1)).state
        with tf.GradientTape() as tape:
            tape.watch(state)
            loss = (model.outputs(unroll(values[-lag:], state))[-1] - 0.5) ** 2
        expected = tf.linalg.global_norm(list(tape.gradient(loss, state).values()))
        assert found == pytest.approx(float(expected), rel=1e-4)


def test_a_sample_is_spread_over_all_targets_and_follows_the_seed(linear):
    def drawn(seed):
        found = reach.sample(models.scorer_of(linear, Stateful(), 7, 2), SERIES, 40, LAGS, seed)
        return {(int(window.sequence[-1, 0]), int(window.position[-1, 0])) for (window, _), _, _ in found}

    assert len(drawn(0)) == 40 and drawn(0) == drawn(0) != drawn(1)
    assert {(number, position // 60) for number, position in drawn(0)} >= {(0, 0), (0, 1), (2, 0)}


@pytest.mark.parametrize(
    ("losses", "stateless", "used", "advice"),
    [
        ({1: 1, 4: 0.9, 6: 0.5, 8: 0.1, 99: 0.09}, False, 8, ["batching.window=8"]),
        ({1: 1, 4: 1, 8: 1, 99: 0.1}, False, 99, ["batching.window=16"]),
        ({1: 1, 2: 0.1, 4: 0.6, 6: 0.1, 99: 0.1}, False, 6, ["batching.window=6"]),
        ({1: 1, 2: 0.2, 3: 0.11, 4: 0.1, 99: 0.1}, False, 3, []),
        ({1: 1, 4: 1.2, 99: 0.99}, False, 1, ["batching.window=16"]),
        ({1: 1, 3: 0.1}, True, 3, []),
        ({1: 1, 4: 0.1}, True, 4, ["carry=stateless", "carry=stateful"]),
    ],
)
def test_the_verdict_follows_the_context_that_lowers_the_loss(losses, stateless, used, advice):
    curves = reach.Curves(np.ones(5), np.ones(5), {size: {"loss": loss} for size, loss in losses.items()})
    truncation = Truncation(curves, 4, "loss", stateless)
    assert truncation.metrics == {"context/used": used, "reach/beyond_window": 0.4}
    assert re.findall(r"[\w.]+=\w+", truncation.verdict()) == advice


def test_the_command_measures_a_text_across_its_lines_and_logs_the_curves(workspace):
    words = np.random.default_rng(0).choice(list("abc"), 300)
    workspace.write("text.txt", "".join(f"{word} and\nthen {word}\n" for word in words))
    keys = "data=text", "data.train=text.txt", "model.hidden=16", "batching.size=4", "batching.window=8"
    trained = workspace.train(*keys, "optim.lr=0.03", "trainer.epochs=6")
    done = workspace.command("analyze", "run=last", "lags=20")
    context, gradients = (pd.read_csv(done.folder / name) for name in ("context.csv", "reach.csv"))
    assert list(context) == ["context", "perplexity"] and list(gradients) == ["lag", "gradient"]
    assert context["perplexity"].iloc[-1] == pytest.approx(trained.metrics["test/perplexity"], rel=1e-4)
    assert gradients["lag"].tolist() == list(range(1, 21)) and (gradients["gradient"] > 0).all()
    # Only the last four tokens tell that "a and <eos> then" goes on with "a". A reset state needs a few more.
    assert 4 <= done.metrics["context/used"] <= 8 and "batching.window=" not in done.result["notes"][-1]
    logged = workspace.artifacts(done.run_id) / "analysis" / "test-lags_20"
    assert imread(logged / "truncation.png").std() > 0 and (logged / "reach.csv").exists()
    assert "batching.window=8" in workspace.refusal("analyze", "run=last", "lags=1")


def test_where_there_is_nothing_to_measure_the_gates_are_still_analysed_and_a_note_says_why(workspace):
    keys = "+exp=parity", "data.sequences=40", "model.hidden=4", "trainer.max_steps=1"
    both_ways = seqexp.analyze_run(seqexp.load(workspace.train(*keys, "block=bidirectional").run_id, workspace.uri))
    assert both_ways.reach is None and "block=bidirectional" in both_ways.notes[-1]
    unlabelled = seqexp.analyze_run(seqexp.load(workspace.train(*keys).run_id, workspace.uri), [np.ones((5, 1))])
    assert unlabelled.context is None and "targets" in unlabelled.notes[-1]
    unlabelled.write(workspace.folder / "report")
    assert {path.name for path in (workspace.folder / "report").iterdir()} == set(unlabelled.files)
