"""Kill training with SIGKILL at random moments, resume it each time, and compare it with an undisturbed run.

    tests/lab/isolated.sh python scripts/kill_test.py     # 200 kills, spread over every case
    python scripts/kill_test.py --kills 2 --cases 1
    python scripts/kill_test.py --kills 20 --only forecast residual

Weights, metrics and every curve must be the same, bit for bit. Half of the kills wait for a checkpoint that is being
written, and each case's last one comes while the run is closing. Exits with 1 if anything differs.

Of a cluster's two workers, either is killed, and the other must stop by itself. They listen on every interface, so
their cases run only where there is none but loopback.
"""

from __future__ import annotations

import argparse
import gc
import json
import multiprocessing
import os
import pickle
import random
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

STEPS = 120
COMMON = (
    f"model.hidden=16 model.dropout=0.2 batching.size=4 batching.window=8 trainer.epochs=99 trainer.max_steps={STEPS} "
    "trainer.checkpoint_steps=3 tracking.figures=false"
)
TEXT, SERIES = "data=ptb_sample data.lines=60", "data=npy data.train=series.npy"
SAMPLED = "model.tied=true model.sampled_words=100"
FORECAST = (
    "+exp=forecast data.train=shops.csv data.id=shop data.time=day data.target=[sold,visits] data.known=[promo] "
    "task.horizon=3 trainer.validations=4 trainer.patience=null"
)
CASES = {
    "packed": f"{SERIES} cell=gru batching=packed carry=random carry.initial=learned carry.burn_in=2",
    "plateau": f"{TEXT} cell=lstm batching=contiguous carry=stateful optim=sgd optim.schedule=plateau",
    "xla": f"{SERIES} cell=dynamic_gru_v2 batching=lockstep carry=stateless trainer.validate_steps=25 trainer.scan=xla",
    "sampled": f"{TEXT} cell=gru batching=contiguous carry=sentence optim.average=0.9 {SAMPLED}",
    "layers": f"{SERIES} cell=lstm batching=packed carry=stateful model.layers=2 model.recurrent_dropout=0.2",
    "residual": f"{SERIES} block=residual block.mlp=2 cell=min_gru batching.stride=4 trainer.accumulate=2",
    "bidirectional": "data=recall data.sequences=100 block=bidirectional cell=gru",
    "forecast": FORECAST,
    "workers": f"{TEXT} cell=gru carry=random optim=sgd {SAMPLED} trainer.workers=2",
    "forecast_workers": f"{FORECAST} trainer.workers=2",
}
PRELOADED = (
    *("mlflow.store.tracking.sqlalchemy_store", "mlflow.pyfunc", "alembic.command", "sqlalchemy.dialects.sqlite"),
    *("seqexp.train", "seqexp.api", "seqexp.nn.scan.native.window", "seqexp.data.sources.table"),
)


class Kill(NamedTuple):
    step: int
    """That of the latest checkpoint."""
    in_a_write: bool


def load_libraries() -> None:
    """Imports are most of a tiny run, so each command is forked from this process, which has done them.

    That is sound while it has one thread and no open store: TensorFlow starts its threads at the first operation.
    """
    os.environ.update(dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"
    from seqexp.backend.runtime import load_tensorflow
    from seqexp.tracking.client import using_mlflow

    load_tensorflow()
    with using_mlflow():
        for module in PRELOADED:
            import_module(module)
        import_module("sqlalchemy.orm").configure_mappers()
    import_module("seqexp.config.composing").compose("train", [])
    gc.freeze()
    if (threads := import_module("psutil").Process().num_threads()) > 1:
        sys.exit(f"The libraries have started {threads - 1} threads, so this process must not fork.")


def forked(function: Callable[..., None], *given: Any) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=function, args=given, daemon=True)
    process.start()
    return process


def write_data(folder: Path) -> None:
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    series = np.empty(60, object)
    series[:] = [rng.standard_normal((length, 2)).cumsum(0) for length in rng.integers(5, 70, 60)]
    np.save(folder / "series.npy", series)
    shops = pd.MultiIndex.from_product([["a", "b"], pd.date_range("2023-01-02", periods=150)], names=["shop", "day"])
    promo, week = rng.integers(0, 2, len(shops)), 3 + np.sin(np.arange(len(shops)) * 2 * np.pi / 7)
    columns = {"promo": promo, "sold": rng.normal(week + promo, 0.1), "visits": rng.normal(30 * week, 1)}
    pd.DataFrame(columns, shops).to_csv(folder / "shops.csv")


def train(folder: Path, arguments: list[str], environment: dict[str, str]) -> None:
    os.chdir(folder)
    os.environ.update(environment)
    with open("said.txt", "a") as said:
        os.dup2(said.fileno(), 1)
        os.dup2(said.fileno(), 2)
    import_module("seqexp.train").main([*arguments, "tracking.uri=mlflow.db", "hydra.run.dir=out"])


def start(folder: Path, arguments: list[str], workers: int) -> list[BaseProcess]:
    (folder / "said.txt").write_text("")
    if workers == 1:
        return [forked(train, folder, arguments, {})]
    cluster = {"worker": [f"127.0.0.1:{7000 + index}" for index in range(workers)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": at}}) for at in range(workers)]
    return [forked(train, folder, arguments, {"TF_CONFIG": config}) for config in configs]


def wait(folder: Path, processes: list[BaseProcess], allowed: set[int]) -> None:
    for process in processes:
        process.join(600)
        if process.exitcode not in allowed or "Traceback" in (folder / "said.txt").read_text():
            sys.exit(f"Training ended with status {process.exitcode}:\n{(folder / 'said.txt').read_text()}")


def write_results(folder: Path) -> None:
    """All that must not differ."""
    import numpy as np

    from seqexp.tracking.client import using_mlflow

    with using_mlflow() as mlflow:
        client = mlflow.MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
    result = json.loads((folder / "out" / "result.json").read_text())
    run = result["run_id"]
    record = client.get_run(run)
    found = {"status": record.info.status, **{f"result {key}": value for key, value in result["metrics"].items()}}
    found |= {tag: record.data.tags.get(tag) for tag in ("exact", "refit", "scan", "workers")}
    for key in record.data.metrics:
        found[f"curve {key}"] = sorted((point.step, point.value) for point in client.get_metric_history(run, key))
    for name in ("best", "last"):
        with np.load(Path(record.info.artifact_uri) / "weights" / f"{name}.npz") as weights:
            found |= {f"{name} {key}": value.tobytes() for key, value in weights.items()}
    (folder / "results").write_bytes(pickle.dumps({key: value for key, value in found.items() if "speed/" not in key}))


def finish(folder: Path, arguments: list[str], workers: int) -> dict[str, Any]:
    wait(folder, start(folder, arguments, workers), {0})
    wait(folder, [forked(write_results, folder)], {0})
    return pickle.loads((folder / "results").read_bytes())


def kill(folder: Path, arguments: list[str], workers: int, step: int, rng: random.Random) -> Kill | None:
    """Kill a worker some time after the run has passed `step`. Returns None if it had ended by then."""

    def files(pattern: str) -> list[Path]:
        return list(folder.glob(f"mlartifacts/*/artifacts/checkpoints/{pattern}"))

    def latest() -> int:
        return max((int(path.stem.removeprefix("step-")) for path in files("step-*")), default=-1)

    for leftover in files(".*.partial"):
        leftover.unlink()
    step = min(max(step, latest() + 1), STEPS)
    processes = start(folder, arguments, workers)
    while processes[0].is_alive() and not (latest() >= step and " parameters, " in (folder / "said.txt").read_text()):
        time.sleep(0.01)
    if step == STEPS:
        refits = "refit: false" not in next(folder.glob("mlartifacts/*/artifacts/config.yaml")).read_text()
        time.sleep(rng.uniform(0, 3 if refits else 0.2))
    elif rng.random() < 0.5:
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and not files(".*.partial"):
            time.sleep(0.0002)
    else:
        time.sleep(rng.uniform(0, 0.02))
    victim = rng.choice(processes)
    victim.kill()
    wait(folder, [victim], {-9, 0})
    wait(folder, [other for other in processes if other is not victim], {0, 1})
    return Kill(latest(), bool(files(".*.partial"))) if victim.exitcode else None


def run_case(folder: Path, name: str, count: int, rng: random.Random) -> tuple[int, bool]:
    """Returns the kills that hit, and whether anything differs."""
    arguments = [*COMMON.split(), *CASES[name].split()]
    workers = 2 if "trainer.workers=2" in arguments else 1
    if workers > 1 and [interface for _, interface in socket.if_nameindex()] != ["lo"]:
        print(f"{name}: skipped. Run this script through tests/lab/isolated.sh.", flush=True)
        return 0, False
    expected = finish(folder, arguments, workers)
    kills: list[Kill] = []
    shutil.rmtree(folder / "mlartifacts")
    for step in [*sorted(rng.choices(range(STEPS - 12), k=max(count - 1, 1))), STEPS][:count]:
        kills += filter(None, [kill(folder, arguments, workers, step, rng)])
        arguments = ["resume=last"]
    found = finish(folder, arguments, workers)
    shutil.rmtree(folder / "mlartifacts")
    different = sorted(key for key in expected.keys() | found.keys() if expected.get(key) != found.get(key))
    print(
        f"{name}, with the {found['scan']} scan: killed after steps {[hit.step for hit in kills]}, "
        f"{sum(hit.in_a_write for hit in kills)} times during a write: "
        + (f"DIFFERENT: {different}" if different else f"all {len(expected)} results are the same"),
        flush=True,
    )
    return len(kills), bool(different)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--cases", type=int, default=len(CASES), help="take the first so many")
    parser.add_argument("--only", nargs="+", choices=CASES, help="or these")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    names = options.only or list(CASES)[: options.cases]
    load_libraries()
    with tempfile.TemporaryDirectory() as folder:
        forked(write_data, Path(folder)).join()
        counts = {name: len(range(number, options.kills, len(names))) for number, name in enumerate(names)}
        ends = [run_case(Path(folder), name, counts[name], random.Random(f"{options.seed} {name}")) for name in names]
    print(f"{sum(hits for hits, _ in ends)} kills in all.")
    sys.exit(any(different for _, different in ends))


if __name__ == "__main__":
    main()
