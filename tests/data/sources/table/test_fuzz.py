import gzip
import random
from collections import Counter

import numpy as np
import pandas as pd

from scripts.fuzz_readers import outcomes
from seqexp.data.sources.table import Table

DATES = ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"]


def test_generated_and_mutated_tables_give_a_result_or_our_own_error(tmp_path):
    tally = Counter(outcomes("table", 1, range(700), tmp_path))
    assert tally.keys() == {"read", "refused"}
    assert tally["read"] >= 24  # most are damaged on purpose; this is just under what the seed gives


def saved(frame, rng):
    """The table's bytes, in one of the ways that programs save one."""
    if rng.random() < 0.15:
        return frame.to_parquet(index=False)
    separator = rng.choice(",;\t|")
    text = frame.to_csv(
        index=False,
        sep=separator,
        decimal="." if separator == "," else rng.choice(".,"),
        date_format=rng.choice(DATES),
        na_rep=rng.choice(["", "NA", "NaN"]),
        quoting=rng.choice([0, 1]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    data = (rng.choice(["", "Report\n\n"]) + text).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return gzip.compress(data) if rng.random() < 0.1 else data


def test_a_table_is_read_as_it_was_written(tmp_path):
    for seed in range(100):
        rng, numbers = random.Random(seed), np.random.default_rng(seed)
        written = {}
        for name in ["a", "pompe é", "z9"][: rng.randint(1, 3)]:
            times = pd.date_range("2024-01-13", periods=rng.randint(5, 20), freq="6h")
            values = numbers.normal(size=(len(times), 2)) * 10.0 ** numbers.integers(-6, 7, (len(times), 2))
            values[rng.randrange(len(times)), rng.randrange(2)] = np.nan
            written[name] = pd.DataFrame({"id": name, "t": times, "x": values[:, 0], "y": values[:, 1]})
        shuffled = pd.concat(written.values()).sample(frac=1, random_state=seed)
        (file := tmp_path / "case").write_bytes(saved(shuffled[rng.sample(list(shuffled), 4)], rng))
        source = Table(train=str(file), id="id", time="t", features=["x", "y"], valid_share=0, test_share=0)
        sequences = source.read("forecast").train
        assert [sequence.id for sequence in sequences] == list(written), f"seed {seed}"
        for sequence, rows in zip(sequences, written.values(), strict=True):
            np.testing.assert_array_equal(sequence.values, rows[["x", "y"]], f"seed {seed}")
            np.testing.assert_array_equal(sequence.times, rows.t, f"seed {seed}")
