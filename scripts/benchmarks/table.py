"""Measure how reading a table grows with its rows, beside pandas.read_csv.

    python scripts/benchmarks/table.py
    python scripts/benchmarks/table.py --rows 100000 1000000 --repeats 1

The table has 100 interleaved ids, ISO timestamps and 6 readings. seqexp also parses the times, groups, sorts and
splits; pandas, with its defaults, only reads. Each reading is a fresh process, the two in turns, and the best counts.
Time is CPU time and memory is the peak, both without the imports.
"""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from seqexp.data.sources.table import Table, assembly  # noqa: F401 (imported before the clock starts)

IDS, READINGS, BLOCK = 100, 6, 100_000


def write(file: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    names = pa.array([f"pump-{number}" for number in range(IDS)])
    with file.open("wb") as opened:
        for first in range(0, rows, BLOCK):
            at = np.arange(first, min(first + BLOCK, rows))
            columns = {"machine": names.take(at % IDS), "ts": np.datetime64("2024-01-01", "s") + 60 * (at // IDS)}
            columns |= {f"x{number}": rng.normal(50, 20, len(at)).round(3) for number in range(READINGS)}
            csv.write_csv(pa.table(columns), opened, csv.WriteOptions(include_header=not first, quoting_style="none"))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(reader: str, file: Path, rows: int) -> tuple[float, float]:
    memory, start = peak_megabytes(), time.process_time()
    if reader == "pandas":
        count = len(pd.read_csv(file))
    else:
        dataset = Table(train=str(file), id="machine", time="ts").read("forecast")
        count = sum(len(sequence) - sequence.warmup for split in dataset.splits.values() for sequence in split)
    assert count == rows
    return time.process_time() - start, peak_megabytes() - memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Rows | File, MB | seqexp, s | pandas, s | Ratio | seqexp, MB | pandas, MB |\n" + "|---" * 7 + "|")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        file = Path(folder) / "table.csv"
        for rows in arguments.rows:
            pool.submit(write, file, rows).result()
            turns = [
                [pool.submit(measure, reader, file, rows).result() for reader in ("seqexp", "pandas")]
                for _ in range(arguments.repeats)
            ]
            (ours, our_memory), (theirs, their_memory) = np.min(turns, axis=0)
            times = f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}"
            size = file.stat().st_size / 1e6
            print(f"| {rows:,} | {size:,.0f} | {times} | {our_memory:,.0f} | {their_memory:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
