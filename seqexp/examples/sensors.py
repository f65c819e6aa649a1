"""A made-up plant's sensor log, with the faults of a real one, for `+exp=sensors`.

python -m seqexp.examples.sensors sensors.csv
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data.dataset import Dataset
from seqexp.data.sources.table import Table
from seqexp.examples.csv_file import write_table

if TYPE_CHECKING:
    from pandas import DataFrame


def sensor_log(machines: int = 12, days: int = 60, seed: int = 0) -> DataFrame:
    """Hourly readings. Load follows the shifts, with a drift; heat lags behind load; vibration follows both."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    hours = np.arange(24 * days)
    logs = []
    for machine in range(machines):
        on_shift = (hours - rng.integers(5, 9)) % 24 < rng.choice([8, 12, 16])
        drift = _autoregressive(rng.normal(0, 2.5, len(hours)), 0.95)
        load = 30 + 45 * on_shift + drift
        outside = 15 + 4 * np.sin(2 * np.pi * (hours - 9) / 24)
        heat = _autoregressive(np.append(30.0, 0.3 * (outside + 0.6 * load)[:-1]), 0.7)
        readings = {
            "load": load + rng.normal(0, 2, len(hours)),
            "temperature": heat + rng.normal(0, 0.5, len(hours)),
            "vibration": 0.5 + load * heat / 2000 + rng.normal(0, 0.08, len(hours)),
        }
        late = pd.to_timedelta(3600 * hours + rng.integers(-40, 40, len(hours)), "s")
        log = pd.DataFrame(readings).round(2).mask(rng.random((len(hours), len(readings))) < 0.01)
        log.insert(0, "ts", pd.Timestamp("2025-03-03") + late)
        log.insert(0, "machine", f"pump-{machine + 1:02}")
        outage = rng.integers(len(hours))
        logs.append(log.drop(hours[outage : outage + rng.choice([3, 6, 48])]))
    return pd.concat(logs).sort_values("ts", kind="stable", ignore_index=True)


def _autoregressive(shocks: np.ndarray, decay: float) -> np.ndarray:
    return np.array(list(accumulate(shocks.tolist(), lambda level, shock: decay * level + shock)))


@dataclass(frozen=True, kw_only=True)
class Sensors(Table):
    """`data=table`, on the made-up log unless `train` names a file."""

    def read(self, task: str, **frames: DataFrame | None) -> Dataset:
        """Read `train`, or else the made-up log."""
        if not self.train and frames.get("train") is None:
            frames["train"] = sensor_log(seed=self.seed)
        return super().read(task, **frames)


def main() -> None:
    """Write the log to the file that the command line names."""
    parser = argparse.ArgumentParser(description="Write a made-up sensor log as CSV.")
    parser.add_argument("output", type=Path, nargs="?", default=Path("sensors.csv"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_table(sensor_log(seed=arguments.seed), arguments.output, parser)


if __name__ == "__main__":
    main()
