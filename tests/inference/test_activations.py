"""Gates as they are read out, against the NumPy equations run on each sequence alone."""

import tracemalloc

import numpy as np
import pytest

from seqexp.analysis.units import Units, gate_ranges, unit_notes
from seqexp.data.carry import Stateful
from seqexp.data.dataset import Dataset, Sequence
from seqexp.inference.activations import Pooled, collect, gates_of, watch
from seqexp.nn.cells import GRU, LSTM, DynamicGRUV2Cell
from seqexp.tasks.next_step import NextStep
from tests import equations, models

CELLS = {GRU: equations.gru, LSTM: equations.lstm, DynamicGRUV2Cell: equations.dynamic_gru_v2}
RNG = np.random.default_rng(0)
SEQUENCES = [Sequence(f"s{n}", RNG.normal(3, 2, (length, 2))) for n, length in enumerate([3, 600, 1, 21, 8, 64, 65])]
ENCODING = NextStep().fit(Dataset(SEQUENCES))


def model_of(kind, layers=2):
    return models.model_of(kind, ENCODING, hidden=5, layers=layers, init_scale=0.6)


def alone(model, values):
    everything = np.concatenate([sequence.values for sequence in SEQUENCES])
    inputs, found = (values - everything.mean(0)) / everything.std(0), {}
    for layer, (cell, own, _) in model.recurrences.items():
        weights = {name: weight.numpy() for name, weight in own.items()}
        state, steps = (np.zeros((1, 5)),) * len(cell.state_names), []
        for row in inputs:
            _, state, gates = CELLS[type(cell)](row[None], state, weights)
            steps.append(gates | dict(zip(cell.state_names, state, strict=True)))
        found |= {f"{layer}/{name}": np.concatenate([step[name] for step in steps]) for name in steps[0]}
        inputs = found[f"{layer}/hidden"]
    return found


def pooled_by(scorer, sequences, shape=None):
    pooled = Pooled(scorer, sequences)
    for seen in watch(scorer, sequences, shape):
        pooled.add(seen)
    return pooled


@pytest.mark.parametrize("kind", CELLS)
def test_last_and_mean_gates_equal_the_equations_for_any_batch_size_and_window(kind):
    model = model_of(kind)
    expected = [alone(model, sequence.values) for sequence in SEQUENCES]
    for size, window, shape in [(1, 7, None), (200, 1, None), (200, 1000, (64, 8)), (1, 3, (512, 1))]:
        pooled = pooled_by(models.scorer_of(model, Stateful(), window, size, lanes=4), SEQUENCES, shape)
        assert pooled.lengths.tolist() == [3, 600, 1, 21, 8, 64, 65]
        assert pooled.arrays.keys() == {f"{pool}/{name}" for pool in ("last", "mean") for name in expected[0]}
        for name in expected[0]:
            np.testing.assert_allclose(pooled.arrays[f"last/{name}"], [one[name][-1] for one in expected], atol=1e-5)
            np.testing.assert_allclose(
                pooled.arrays[f"mean/{name}"], [one[name].mean(0) for one in expected], atol=1e-5
            )


def test_every_step_or_only_the_tail_is_collected():
    model = model_of(GRU)
    for tail in (None, 1, 100):
        found = collect(models.scorer_of(model, Stateful(), 7, 8), SEQUENCES, gates_of, tail)
        for sequence, gates in zip(SEQUENCES, found, strict=True):
            expected = alone(model, sequence.values)["layer1/reset"][-(tail or 0) :]
            np.testing.assert_allclose(gates["layer1/reset"], expected, atol=1e-5)


def test_steps_that_only_warm_the_state_are_left_out_of_the_mean():
    model, values = model_of(GRU), SEQUENCES[1].values
    pooled = pooled_by(models.scorer_of(model, Stateful(), 7, 1), [Sequence("late", values, warmup=550, first=40)])
    assert pooled.lengths.tolist() == [50]
    expected = alone(model, values)["layer0/update"][550:].mean(0)
    np.testing.assert_allclose(pooled.arrays["mean/layer0/update"][0], expected, atol=1e-5)


def test_memory_does_not_grow_with_the_steps():
    scorer, peaks = models.scorer_of(model_of(GRU), Stateful(), 7, 1), []
    for length in (600, 2_000, 20_000):  # the first compiles
        sequences = [Sequence("long", np.zeros((length, 2)))]
        tracemalloc.start()
        pooled_by(scorer, sequences)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 18_000 * 5 * 4  # less than the further steps of one gate


def test_a_gates_range_is_found_from_its_equation():
    assert gate_ranges(model_of(DynamicGRUV2Cell)) == {"update": (0, 1), "reset": (0, 1), "new": (-1, 1)}


def test_units_with_known_gates_get_their_memory_saturation_and_death():
    model = model_of(GRU, layers=1)
    weights = {name: np.zeros_like(weight) for name, weight in model.get_weights().items()}
    keep = np.array([0.05, 0.5, 0.95, 0.99, 0.5])
    weights["layer0/bias_input"][5:10] = np.log(keep / (1 - keep))
    weights["layer0/weight_input"][0, 10:14] = 1  # the last unit's candidate is always 0
    model.set_weights(weights)
    units = Units(model)
    for seen in watch(models.scorer_of(model, Stateful(), 7, 8), SEQUENCES):
        units.add(seen)
    table = units.table()
    np.testing.assert_allclose(keep ** table["remembers"], np.exp(-1), rtol=1e-4)
    assert table["update_low"].tolist() == [1, 0, 0, 0, 0] and table["update_high"].tolist() == [0, 0, 1, 1, 0]
    assert table["dead"].tolist() == [False] * 4 + [True]
    dead, remembering = unit_notes(table, 32, 600)[:2]
    assert "1 of 5" in dead and "1 of 4" in remembering and "32" in remembering
    assert "1 of 4" not in unit_notes(table, 128, 600)[1]
