import random
from collections import Counter

import numpy as np
import pytest

from scripts.fuzz_readers import outcomes
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.ts import Ts

WHOLE = {"valid_share": 0, "test_share": 0}


@pytest.mark.parametrize(("reader", "least"), [("npy", 74), ("ts", 212)])
def test_generated_and_mutated_files_give_a_result_or_our_own_error(reader, least, tmp_path):
    tally = Counter(outcomes(reader, 1, range(1200), tmp_path))
    assert tally.keys() == {"read", "refused"}
    assert tally["read"] >= least  # most are damaged on purpose; this is just under what the seed gives


def made_up(seed, ragged):
    """[T,F] sequences with missing values, over many orders of magnitude."""
    rng = np.random.default_rng(seed)
    count, width, length = rng.integers(2, 6), rng.integers(1, 4), rng.integers(2, 9)
    shapes = [(length + ragged * index, width) for index in rng.permutation(count)]
    sequences = [rng.normal(size=shape) * 10.0 ** rng.integers(-3, 4, shape) for shape in shapes]
    return [np.where(rng.random(values.shape) < 0.1, np.nan, values) for values in sequences]


def objects(arrays):
    return np.fromiter(arrays, object, len(arrays))


def assert_read_back(dataset, sequences, labels, seed):
    assert len(dataset.train) == len(sequences), f"seed {seed}"
    for read, values, label in zip(dataset.train, sequences, labels, strict=True):
        np.testing.assert_array_equal(read.values, values, f"seed {seed}")
        assert read.values.shape == values.shape, f"seed {seed}"
        assert read.labels.tolist() == label, f"seed {seed}"


@pytest.mark.parametrize("layout", ["dense", "ragged", "minibatches", "archive"])
def test_arrays_are_read_as_they_were_written(layout, tmp_path):
    for seed in range(50):
        rng = random.Random(seed)
        dtype, order = rng.choice(["<f8", ">f8", "f4", ">f4", "f2", "i8", ">i2"]), rng.choice("CF")
        sequences = [
            (np.nan_to_num(values) if "i" in dtype else values).astype(dtype, order=order)
            for values in made_up(seed, ragged=layout in ("ragged", "archive"))
        ]
        file, label_file = tmp_path / f"{seed}.{'npz' if layout == 'archive' else 'npy'}", tmp_path / f"y{seed}.npy"
        if layout == "dense":
            np.save(file, np.array(sequences, dtype, order=order))
        elif layout == "ragged":
            np.save(file, objects(sequences))
        elif layout == "minibatches":
            np.save(file, objects([np.stack(part, axis=1) for part in (sequences[:1], sequences[1:])]))
        else:
            rng.choice([np.savez, np.savez_compressed])(file, *sequences)
        choices = rng.choice([["walk", "café"], [3, -1, 20], [0.5, -2.25]])
        labels = [rng.choice(choices) for _ in sequences]
        np.save(label_file, np.array(labels))
        dataset = Npy(train=str(file), labels=str(label_file), **WHOLE).read("auto")
        assert_read_back(dataset, sequences, [[[label]] for label in labels], seed)


@pytest.mark.parametrize("step", ["{1}", "({0},{1})", "(2024-01-{0:02} 10:00:00,{1})"])
def test_a_ts_file_is_read_as_it_was_written(step, tmp_path):
    for seed in range(50):
        rng = random.Random(seed)
        sequences = made_up(seed, ragged=seed % 2)
        tag, choices = rng.choice(
            [
                ("@classLabel true walk café", ["walk", "café"]),
                ("@classlabel True 3 -1", [3, -1]),
                ("@targetLabel true", [0.5, -2.25]),
            ]
        )
        labels = [rng.choice(choices) for _ in sequences]
        lines = ["# made up", f"@timeStamps {step != '{1}'}", tag, "@data"]
        for values, label in zip(sequences, labels, strict=True):
            columns = (enumerate(column, 1) for column in values.T.tolist())
            fields = [",".join(step.format(*pair) for pair in column).replace("nan", "?") for column in columns]
            lines.append(":".join([*fields, str(label)]))
        text = rng.choice(["\n", "\r\n"]).join(lines)
        (file := tmp_path / "case.ts").write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
        assert_read_back(Ts(train=str(file), **WHOLE).read("auto"), sequences, [[[label]] for label in labels], seed)
