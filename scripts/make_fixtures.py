"""Store tiny runs and sweeps under tests/fixtures/. One that is there already is never made again.

    python scripts/make_fixtures.py FORMAT [NAME ...]

Run it with the release that writes FORMAT. Each run is stopped in mid-epoch: `expected.json` holds its score then, and
that of the same run had it gone on. A sweep's `sweep.json` holds its command, and what MLflow knows of each trial.
The run `own` is made of `parts.py` in the format's folder, which you write first.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
TINY = ["model.hidden=4", "batching.size=2", "batching.window=4", "optim.lr=0.03", "tracking.figures=false"]
FORECAST = ["+exp=forecast", "task.horizon=2", "optim.total_steps=30", "trainer.validate_steps=5"]
PUMPS = ["data.train=table.csv", "data.id=pump", "data.time=hour"]
SHOPS = ["data.train=shops.csv", "data.id=shop", "data.time=hour", "data.categories=[kind]"]
RUNS = {
    "text": ["data=text", "data.train=text.txt", "cell=lstm", "model.tied=true", "model.dropout=0.1", "carry=random"],
    "table": ["data=table", *PUMPS, "carry.initial=learned"],
    "forecast": [*FORECAST, *PUMPS, "data.known=[load]", "block=residual", "cell=min_gru"],
    "promotion": [*FORECAST, *SHOPS, "data.target=sold", "data.known=[promo]", "cell._target_=own.Doubled"],
    "classifier": ["data=table", *SHOPS, "task=classification", "data.target=promo", "head.weights=balanced"],
    "own": [
        *("data=table", *PUMPS, "data.target=flow", "task=regression", "task._target_=parts.Magnitude"),
        *("carry._target_=parts.Periodic", "optim=sgd", "optim._target_=parts.Momentum"),
        *("head=point", "head._target_=parts.Demanding", "block._target_=parts.Shortcut"),
    ],
    "hybrid": [
        *("data=text", "data.train=text.txt", "data.level=bpe", "data.max_vocabulary=262", "optim=muon"),
        *("block=residual", "model.layers=2", "model.cells=[gated_delta,attention]"),
        *("cells.gated_delta.heads=2", "cells.attention.heads=1", "cells.attention.span=6"),
    ],
    "messages": ["+exp=classify", "data.train=messages.csv", "data.target=urgent"],
}
SWEPT = ["data=table", *PUMPS, "data.target=flow", "trainer.max_steps=4", "tracking.figures=false"]
SWEEPS = {
    "grid": [*SWEPT, "model.hidden=4", "cell=gru,lstm"],
    "search": [*SWEPT, "model.hidden=4", "task=forecast", "optim.lr=interval(0.001,0.1)", "search.trials=2"],
}
OWN_CELL = """from seqexp.nn.cells import GRU


class Doubled(GRU):
    def project(self, inputs, product):
        return 2 * super().project(inputs, product)
"""


def data_files() -> dict[str, str]:
    hours = [(name, hour, math.sin(hour / 2 + ord(name))) for name in "abc" for hour in range(30)]
    pumps = [f"{pump},{hour},{wave:.3f},{hour % 5}" for pump, hour, wave in hours]
    shops = [
        f"{shop},{hour},{(20 + wave) * (1 + (hour % 5 == 0)):.2f},{'no' if hour % 5 else 'yes'},{kind}"
        for shop, hour, wave in hours
        for kind in ["mall" if shop == "a" else "kiosk"]
    ]
    messages = [
        f"please look at the {thing} {when} and tell us,{'yes' if when == 'right now' else 'no'}"
        for thing in ("pump", "valve", "door", "fan", "belt", "motor", "gauge", "filter", "tank", "hose")
        for when in ("right now", "next week", "some day")
    ]
    return {
        "messages.csv": "\n".join(["message,urgent", *messages, ""]),
        "text.txt": "the cat sat\nthe dog ran off\n" * 12,
        "table.csv": "\n".join(["pump,hour,flow,load", *pumps, ""]),
        "shops.csv": "\n".join(["shop,hour,sold,promo,kind", *shops, ""]),
    }


def train(arguments: list[str]) -> dict[str, Any]:
    """The command's result."""
    command = [sys.executable, "-m", "seqexp.train", *arguments, "hydra.run.dir=out", "hydra.sweep.dir=out"]
    subprocess.run(command, check=True)
    return json.loads(Path("out", "result.json").read_text())


def relative(text: str) -> str:
    """With paths that hold wherever the tests run."""
    return text.replace(os.getcwd(), ".")


def store_run(name: str, folder: Path) -> None:
    stopped, longer = (train([*TINY, *RUNS[name], f"trainer.max_steps={steps}"]) for steps in (15, 30))
    left_out = shutil.ignore_patterns("uncommitted.patch", "*.whl")
    shutil.copytree(Path("mlartifacts", stopped["run_id"], "artifacts"), folder, ignore=left_out)
    for path in (*folder.rglob("config.yaml"), *folder.rglob("run.json")):
        path.write_text(relative(path.read_text()))
    expected = {"stopped": stopped["metrics"]["test/loss"], "longer": longer["metrics"]["test/loss"]}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def store_sweep(name: str, folder: Path) -> None:
    import mlflow

    arguments, trials = ["-m", *SWEEPS[name], f"tracking.sweep={name}"], []
    for number, trial in enumerate(train(arguments)["trials"]):
        run = mlflow.MlflowClient("sqlite:///mlflow.db").get_run(trial["run_id"]).data
        tags = {key: value for key, value in run.tags.items() if not key.startswith(("mlflow.", "host", "user", "git"))}
        trials.append({"parameters": run.params, "tags": tags, "metrics": run.metrics})
        (folder / str(number)).mkdir(parents=True)
        for file in ("config.yaml", "run.json"):
            stored = Path("mlartifacts", trial["run_id"], "artifacts", file)
            (folder / str(number) / file).write_text(relative(stored.read_text()))
    (folder / "sweep.json").write_text(relative(json.dumps({"arguments": arguments, "trials": trials})) + "\n")


def main(version: str, *names: str) -> None:
    fixtures = FIXTURES / f"format_{version}"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("own.py").write_text(OWN_CELL)
        for name, text in data_files().items():
            Path(name).write_text(text)
        for name in names or (*RUNS, *SWEEPS):
            if name == "own":
                shutil.copy(fixtures / "parts.py", ".")
            if not (fixtures / name).exists():
                (store_run if name in RUNS else store_sweep)(name, fixtures / name)
        for name in data_files():
            if not names:
                shutil.copy(name, fixtures)


if __name__ == "__main__":
    main(*sys.argv[1:])
