"""Kill training with SIGKILL at random moments, resume it each time, and compare it with an undisturbed run.

    python scripts/kill_test.py                 # 50 kills, spread over every case
    python scripts/kill_test.py --kills 2 --cases 1

Weights, metrics and every curve must be the same, bit for bit. Half of the kills wait for a checkpoint that is being
written. Exits with 1 if anything differs.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.tracking.library import using_mlflow

STEPS = 240
COMMON = [
    *("model.hidden=16", "model.dropout=0.2", "batching.size=4", "batching.window=8", "trainer.epochs=9"),
    *(f"trainer.max_steps={STEPS}", "trainer.checkpoint_steps=3", "tracking.figures=false"),
]
TEXT, SERIES = ["data=ptb_sample", "data.lines=120"], ["data=npy", "data.train=series.npy"]
SAMPLED = "model.sampled_words=100"
CASES = [
    [*SERIES, "cell=gru", "batching=packed", "carry=random", "carry.initial=learned", "carry.burn_in=2"],
    [*TEXT, "cell=lstm", "batching=contiguous", "carry=stateful", "optim=sgd", "optim.schedule=plateau"],
    [*SERIES, "cell=dynamic_gru_v2", "batching=lockstep", "carry=stateless", "trainer.validate_steps=25"],
    [*TEXT, "cell=gru", "batching=contiguous", "carry=sentence", "model.tied=true", "optim.average=0.9", SAMPLED],
    [*SERIES, "cell=lstm", "batching=packed", "carry=stateful", "model.layers=2", "model.recurrent_dropout=0.2"],
]


def write_series(path: Path) -> None:
    rng = np.random.default_rng(0)
    series = np.empty(60, object)
    series[:] = [rng.standard_normal((length, 2)).cumsum(0) for length in rng.integers(5, 70, 60)]
    np.save(path, series)


def start(folder: Path, arguments: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "seqexp.train", *arguments, "tracking.uri=mlflow.db", "hydra.run.dir=out"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)


def finish(folder: Path, arguments: list[str]) -> dict[str, Any]:
    """Run to the end. Returns all that must not differ."""
    with using_mlflow() as mlflow:
        client = mlflow.MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")

    if start(folder, arguments).wait():
        sys.exit(f"Training failed: {arguments}")
    result = json.loads((folder / "out" / "result.json").read_text())
    run = result["run_id"]
    record = client.get_run(run)
    found = {"status": record.info.status, **{f"result {key}": value for key, value in result["metrics"].items()}}
    for key in record.data.metrics:
        found[f"curve {key}"] = sorted((point.step, point.value) for point in client.get_metric_history(run, key))
    for name in ("best", "last"):
        with np.load(Path(record.info.artifact_uri) / "weights" / f"{name}.npz") as weights:
            found |= {f"{name} {key}": value.tobytes() for key, value in weights.items()}
    return {key: value for key, value in found.items() if "speed/" not in key}


def kill(folder: Path, arguments: list[str], older: set[Path], step: int, rng: random.Random) -> tuple[int, bool]:
    """Kill the run some time after it has passed `step`. Returns its latest checkpoint, and if one was half written."""

    def files(pattern: str) -> list[Path]:
        homes = set((folder / "mlartifacts").iterdir()) - older
        return [path for home in homes for path in (home / "artifacts" / "checkpoints").glob(pattern)]

    def latest() -> int:
        return max((int(path.stem.removeprefix("step-")) for path in files("step-*")), default=-1)

    for leftover in files(".*.partial"):
        leftover.unlink()
    step = min(max(step, latest() + 1), STEPS)
    process = start(folder, arguments)
    while process.poll() is None and latest() < step:
        time.sleep(0.005)
    if rng.random() < 0.5:
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and not files(".*.partial"):
            time.sleep(0.0002)
    else:
        time.sleep(rng.uniform(0, 0.02))
    process.kill()
    if process.wait() > 0:
        sys.exit(f"Training failed: {arguments}")
    return latest(), bool(files(".*.partial"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--cases", type=int, default=len(CASES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, failed = random.Random(options.seed), False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_series(folder / "series.npy")
        for number, case in enumerate(CASES[: options.cases]):
            expected = finish(folder, [*COMMON, *case])
            older, arguments, kills = set((folder / "mlartifacts").iterdir()), [*COMMON, *case], []
            for step in sorted(rng.sample(range(STEPS + 1), len(range(number, options.kills, options.cases)))):
                kills.append(kill(folder, arguments, older, step, rng))
                arguments = ["resume=last"]
            found = finish(folder, arguments)
            different = sorted(key for key in expected.keys() | found.keys() if expected.get(key) != found.get(key))
            failed |= bool(different)
            print(
                f"{' '.join(case)}\n  killed after steps {[step for step, _ in kills]}, "
                f"{sum(writing for _, writing in kills)} times during a write: "
                + (f"DIFFERENT: {different}" if different else f"all {len(expected)} results are the same"),
                flush=True,
            )
    sys.exit(failed)


if __name__ == "__main__":
    main()
