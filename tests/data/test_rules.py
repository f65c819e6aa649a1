"""The four rules, for every source of numbers and every task."""

import os
import subprocess
import sys
import types
from collections import Counter
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest

from seqexp.backend.runtime import tf
from seqexp.data.batching.options import Contiguous, Even, Lockstep, Packed
from seqexp.data.carry import Stateful
from seqexp.data.dataset import checksum
from seqexp.data.sources.generator import Generator
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.synthetic import Synthetic
from seqexp.data.sources.table import Table
from seqexp.data.sources.ts import Ts
from seqexp.data.window import Batch
from seqexp.nn.cells import GRU, LSTM
from seqexp.nn.passes import Pass, Steps
from seqexp.tasks.auto import Auto
from seqexp.tasks.classification import Classification
from seqexp.tasks.next_step import NextStep
from seqexp.tasks.regression import Regression
from seqexp.training.feed import TrainingFeed
from seqexp.training.optim import SGD
from seqexp.training.step import TrainStep
from tests import models

TASKS = {
    "next_step": NextStep(),
    "horizon": NextStep(horizon=3),
    "regression-every": Regression(scored="every"),
    "regression-last": Regression(scored="last"),
    "classification-every": Classification(scored="every"),
    "classification-last": Classification(scored="last"),
}
SOURCES = ["ragged", "dense", "minibatches", "single", "ts", "synthetic", "generator", "table"]
CASES = [(s, t) for s in SOURCES for t in TASKS if not (s == "single" and t.endswith("last"))]


def draw(rng, *shape):
    """Two features with gaps, and a label of 0, 1 or 2 with gaps."""
    values, labels = rng.normal(size=(*shape, 2)) * [1, 50] + 3, rng.integers(3, size=shape).astype(float)
    values[rng.random(values.shape) < 0.15] = labels[rng.random(shape) < 0.15] = np.nan
    return values, labels


def steps(seed):
    rng = np.random.default_rng(seed)
    return [zip(*draw(rng, length), strict=True) for length in rng.integers(1, 14, 9)]


def make_source(kind, task, folder):
    rng = np.random.default_rng(SOURCES.index(kind))
    if kind == "generator":
        return Generator(train="rules_module:steps", valid="rules_module:steps", fit_lanes=3)
    if kind == "synthetic":
        target = "f0" if task.name == "next_step" else None
        source = Synthetic(kind="recall", cues=2, sequences=12, min_length=2, max_length=13, target=target)
        if task.name != "regression":
            return source
        made = source.training([])  # its labels are letters, so a regression learns one of its columns
        np.save(
            folder / "x.npy",
            np.fromiter((np.c_[sequence.values, sequence.values[::-1, 0]] for sequence in made), object),
        )
        return Npy(train=str(folder / "x.npy"), target="f2")
    if kind == "ts":
        lines = [
            ":".join([*(",".join(map(str, column)) for column in draw(rng, length)[0].T), str(index % 3)])
            for index, length in enumerate(rng.integers(1, 14, 12))
        ]
        (folder / "x.ts").write_text("\n".join(["@classLabel true 0 1 2", "@data", *lines]))
        return Ts(train=str(folder / "x.ts"))
    if kind == "table":
        parts = [(np.full(n, id), np.arange(n), *draw(rng, n)) for id, n in enumerate(rng.integers(1, 14, 12))]
        rows = pd.DataFrame(np.vstack([np.column_stack(part) for part in parts]), columns=["id", "t", "a", "b", "y"])
        rows.to_csv(folder / "x.csv", index=False)
        target = None if task.name == "next_step" else "y"
        return Table(train=str(folder / "x.csv"), id="id", time="t", features=["a", "b"], target=target)
    if kind in ("dense", "single"):
        arrays = draw(rng, 12, 7) if kind == "dense" else draw(rng, 70)
    else:
        shapes = [(n,) for n in rng.integers(1, 14, 12)] if kind == "ragged" else [(5, 4), (1, 4), (11, 4)]
        arrays = [np.fromiter(parts, object) for parts in zip(*(draw(rng, *shape) for shape in shapes), strict=True)]
    np.savez(folder / "x.npz", x=arrays[0], y=arrays[1])
    return Npy(train=f"{folder}/x.npz:x", labels=f"{folder}/x.npz:y")


@pytest.fixture(params=CASES, ids="-".join)
def case(request, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rules_module", types.SimpleNamespace(steps=steps))
    kind, task = request.param[0], TASKS[request.param[1]]
    source = replace(make_source(kind, task, tmp_path), target_role=task.target_role)
    dataset = source.read(task.name)
    fitted = task.fitted(dataset)
    yield types.SimpleNamespace(source=source, task=fitted, dataset=dataset, encoding=fitted.encoding)
    if dataset.stream:
        dataset.stream.close()


def epoch(case, batching, seed=0):
    return TrainingFeed(case.dataset, case.task, batching, Stateful(), seed).epoch(0)


def scoring(task, sequences, size):
    return (Batch(window, window.start) for window in task.scoring_windows(sequences, size))


@pytest.mark.parametrize("kind", [Lockstep, Packed, Even])
def test_windows_that_are_cut_from_longer_ones_are_those_made_one_by_one(case, kind, monkeypatch):
    if kind is Even and case.encoding.last_only:
        kind = Packed
    together = list(epoch(case, kind(size=3, window=2)))
    monkeypatch.setattr("seqexp.training.feed._NUMBERS_AT_ONCE", 0)
    for batch, alone in zip(together, epoch(case, kind(size=3, window=2)), strict=True):
        np.testing.assert_equal([*astuple(batch.window), batch.resets], [*astuple(alone.window), alone.resets])


def expected_targets(sequences, encoding):
    """By the definition of each task: {(sequence, position): its target}."""
    found = {}
    for number, sequence in enumerate(sequences):
        for step in range(len(sequence)):
            if encoding.horizon:
                columns = [encoding.features.index(name) for name in encoding.targets]
                later = range(step + 1, step + 1 + encoding.horizon)
                target = [
                    sequence.values[t, c] if sequence.warmup <= t < len(sequence) else np.nan
                    for t in later
                    for c in columns
                ]
            elif step < sequence.warmup or (encoding.last_only and step < len(sequence) - 1):
                continue
            else:
                (label,) = sequence.labels[step % len(sequence.labels)].tolist()
                known = label in encoding.classes
                target = [(encoding.classes.index(label) if known else np.nan) if encoding.classes else label]
            if not np.isnan(target).all():
                found[number, sequence.first + step] = target
    return found


def assert_scores_each_target_once(batches, sequences, encoding):
    expected, places, targets = expected_targets(sequences, encoding), [], []
    for window, _ in batches:
        places += zip(window.sequence[window.scored].tolist(), window.position[window.scored].tolist(), strict=True)
        found = window.targets[window.scored]
        if not encoding.classes:
            found = encoding.target_scale.undo(found.reshape(-1, len(encoding.targets)))
        targets += found.ravel().tolist()
    assert Counter(places) == Counter(expected.keys())
    np.testing.assert_allclose(targets, np.ravel([expected[place] for place in places]), atol=1e-4)


@pytest.fixture(scope="module")
def unroll():
    """A real model's layers, which are the same for every task, on windows of any shape."""
    model = models.model_of(LSTM, models.numbers("ab", "y"), hidden=3)
    marks, state = tf.TensorSpec((None, None), tf.bool), dict.fromkeys(model.initial_state(1), tf.TensorSpec((None, 3)))
    signature = [Steps(tf.TensorSpec((None, None, 2)), marks, marks), state]
    plain = tf.function(lambda *given: model.unroll(model.begin(Pass, *given)), signature, autograph=False)

    @tf.function(autograph=False)
    def fast(steps, state, scan):
        with tf.GradientTape() as tape:
            return model.unroll(models.training_pass(model, steps, state, tape, scan=scan))

    def unroll(batches, encoding, padding=0.0, scan=None):
        """After each window: the outputs and any gates of every step so far, and the summed loss."""
        ending = models.model_of(LSTM, encoding, hidden=3)
        found, loss, state = {}, 0.0, None
        for window, resets in batches:
            steps = Steps(np.where(window.valid[..., None], window.inputs, np.float32(padding)), window.valid, resets)
            state = state or model.initial_state(resets.shape[1])
            unrolled = fast(steps, state, scan) if scan else plain(steps, state)
            outputs, state = ending.outputs(unrolled), unrolled.state
            loss += float(ending.head.sums(outputs, window.targets, window.scored)["loss"])
            places = zip(window.sequence[window.valid].tolist(), window.position[window.valid].tolist(), strict=True)
            found |= zip(places, np.concatenate([outputs, *unrolled.gates.values()], -1)[window.valid], strict=True)
            yield found, loss

    return unroll


def assert_same(result, wanted):
    assert result[0].keys() == wanted[0].keys()
    got = np.array([result[0][place] for place in wanted[0]])
    np.testing.assert_allclose(got, np.array(list(wanted[0].values()))[:, : got.shape[1]], atol=1e-5)
    assert result[1] == pytest.approx(wanted[1], rel=1e-5)


def test_rules_1_and_3_neither_padding_nor_another_pass_changes_a_sequence(case, unroll):
    *_, alone = unroll(epoch(case, Lockstep(size=1, window=70)), case.encoding)
    *_, together = unroll(epoch(case, Lockstep(size=5, window=6)), case.encoding, np.inf)
    assert_same(together, alone)
    for scan in (None, "native", "xla"):
        running = unroll(epoch(case, Packed(size=3, window=7)), case.encoding, np.nan, scan)
        next(running)
        list(unroll(scoring(case.task, case.dataset.valid, 16), case.encoding))
        assert_same(list(running)[-1], alone)


def test_rule_2_every_target_is_scored_exactly_once(case):
    rng = np.random.default_rng(len(case.dataset.train))
    for kind in (Lockstep, Packed, Contiguous)[: 3 if len(case.dataset.train) == 1 else 2]:
        for size, window in rng.integers(1, 12, (3, 2)).tolist():
            batches = epoch(case, kind(size=size, window=window))
            assert_scores_each_target_once(batches, case.dataset.train, case.encoding)
    for split in case.dataset.splits.values():
        assert_scores_each_target_once(scoring(case.task, split, 3), split, case.encoding)


def test_rule_4_the_batches_are_a_function_of_the_config_and_the_data(case):
    def read(seed):
        case.dataset = case.source.read(case.task.name)
        case.task = case.task.fitted(case.dataset)
        batches = epoch(case, Packed(size=3, window=4), seed)
        windows = [(window.inputs.tobytes(), window.targets.tobytes(), resets.tobytes()) for window, resets in batches]
        return windows, [checksum(split) for split in case.dataset.splits.values()]

    first, again, other = read(0), read(0), read(1)
    assert first == again and first[1] == other[1]
    assert (first[0] != other[0]) == (len(case.dataset.train) > 1 and not case.dataset.stream)


def test_nothing_has_to_divide_by_the_batch_size():
    dataset = Synthetic(sequences=744, min_length=2, max_length=9, valid_share=125 / 744, test_share=0).read("auto")
    task = Auto().fitted(dataset)
    for count, batches in [
        (619, TrainingFeed(dataset, task, Lockstep(size=32), Stateful(), 0).epoch(0)),
        (619, TrainingFeed(dataset, task, Packed(size=32), Stateful(), 0).epoch(0)),
        (125, scoring(task, dataset.valid, 32)),
    ]:
        assert sorted(n for window, _ in batches for n in window.sequence[window.scored]) == list(range(count))


def test_the_step_is_traced_once_for_500_different_lengths(tmp_path, monkeypatch):
    traces, gradient = [], TrainStep.gradient
    monkeypatch.setattr(TrainStep, "gradient", lambda *given: traces.append(1) or gradient(*given))
    np.save(tmp_path / "x.npy", np.fromiter((np.sin(np.arange(length)) for length in range(2, 502)), object))
    dataset = Npy(train=str(tmp_path / "x.npy"), valid_share=0, test_share=0).read("auto")
    task = Auto().fitted(dataset)
    model = models.model_of(GRU, task.encoding, hidden=2)
    step, state, scored = TrainStep(model, SGD(lr=0.01)), model.initial_state(128), 0
    for index, batch in enumerate(TrainingFeed(dataset, task, Lockstep(size=128), Stateful(), 0).epoch(0)):
        state, sums, _ = step(batch, state, index, 0.01)
        scored += sums["present"].item()
    assert scored == sum(range(1, 501))
    assert len(traces) == 1


BY_EACH_SCAN = """
import sys
from seqexp import train

for scan in sys.argv[1].split():
    try:
        train.main([*sys.argv[2:], f"trainer.scan={scan}"])
    except SystemExit as ending:
        assert not ending.code
"""


def test_rule_4_a_run_repeats_bit_for_bit_on_two_threads_by_either_scan(workspace):
    """Twice in a new process, for TensorFlow's threads are set once. The lanes are enough to be divided."""
    keys = ["+exp=smoke", "batching.size=16", "model.hidden=48", "model.dropout=0.2", "trainer.max_steps=12"]
    environment = os.environ | {"TF_NUM_INTRAOP_THREADS": "2", "OMP_NUM_THREADS": "2"}
    for scans in ("native xla", "xla native"):
        command = [sys.executable, "-c", BY_EACH_SCAN, scans, *keys, "tracking.figures=false"]
        subprocess.run(command, cwd=workspace.folder, env=environment, check=True)
    weights = {"native": [], "xla": []}
    for run in workspace.runs():
        assert run.data.tags["threads"] == "2"
        weights[run.data.tags["scan"]].append(dict(np.load(workspace.artifacts(run.info.run_id) / "weights/last.npz")))
    for first, second in weights.values():
        np.testing.assert_equal(first, second)
