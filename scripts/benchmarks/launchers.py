"""Measure what two workers gain: one grid in sequence, and under hydra/launcher=joblib.

    python scripts/benchmarks/launchers.py
    python scripts/benchmarks/launchers.py --repeats 3 trainer.epochs=20

The time is the whole command's, on the wall clock, with its imports: so run it on a quiet machine. In sequence a trial
has every core, and each worker has its share. Further arguments are overrides for the grid. The best time counts.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from seqexp.base.machine import cpu_model, usable_cores
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store

GRID = ("+exp=recall", "cell=gru,lstm", "seed=0,1,2", "trainer.epochs=15", "tracking.figures=false")


def timed(folder: Path, overrides: list[str]) -> tuple[float, int]:
    """Seconds, and the number of finished trials."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    command = [sys.executable, "-m", "seqexp.train", "-m", *GRID, *overrides, "hydra.sweep.dir=out", "tracking.uri=."]
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    trials = [] if done.returncode else json.loads((folder / "out" / "result.json").read_text())["trials"]
    if not trials or any(trial["status"] != "FINISHED" for trial in trials):
        sys.exit(done.stderr)
    return seconds, len(trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    launchers = {
        "in sequence": [],
        f"{options.workers} workers": ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={options.workers}"],
    }
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in launchers}
    with tempfile.TemporaryDirectory() as folder:
        Store(TrackingSettings(uri=folder), create=True)  # or the first would pay for the schema
        for _ in range(options.repeats):
            for name, launcher in launchers.items():
                results[name].append(timed(Path(folder), [*options.overrides, *launcher]))
    print(f"{cpu_model()}, {usable_cores()} cores: -m {' '.join([*GRID, *options.overrides])}\n")
    print("| Launcher | Trials | Seconds | Speed |\n|---|---|---|---|")
    for name, timings in results.items():
        seconds, trials = min(timings)
        print(f"| {name} | {trials} | {seconds:.1f} | {min(results['in sequence'])[0] / seconds:.2f}× |")


if __name__ == "__main__":
    main()
