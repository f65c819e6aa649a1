"""One side of compare_commit.py: run the cases with the seqexp that PYTHONPATH selects, and write down what was found.

It uses only released commands, keys, files and Python names, since the internals differ between trees.
"""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Findings = dict[str, Any]
"""Flat: a name such as `weights/best/embedding` gives a number, a text or nested lists of them."""

STOP, END = 7, 16
EVERY_RUN = "tracking.figures=false trainer.epochs=4 trainer.validate_steps=5"
TINY = "model.hidden=6 batching.size=3 batching.window=5"
TABLE = f"{TINY} data=table data.train=DATA/table.csv data.id=pump data.time=hour"
WORDS = "data=text data.train=DATA/words.txt model.sampled_words=64 optim.average=0.9 optim.weight_decay=0.01"


@dataclass(frozen=True)
class Case:
    """A run: its overrides, in which DATA is the data's folder, a file to predict, and the formats to export."""

    keys: str
    input: str
    exports: tuple[str, ...] = ("onnx",)


RUNS = {
    "text": Case(
        f"{TINY} data=text data.train=DATA/text.txt cell=lstm optim=sgd carry=random model.layers=2 model.tied=true "
        "model.dropout=0.2 model.embedding_dropout=0.1 model.recurrent_dropout=0.2 "
        "model.activation_penalty=0.5 model.slowness_penalty=0.3",
        "lines.txt",
        ("onnx", "saved_model"),
    ),
    "arrays": Case(
        f"{TINY} data=npy data.train=DATA/arrays.npy data.labels=DATA/labels.npy cell=gru carry.initial=learned",
        "arrays.npy",
    ),
    "forecast": Case(
        f"{TABLE} cell=dynamic_gru_v2 data.interval=1 task.horizon=3 carry.burn_in=1",
        "table.csv",
        ("onnx", "saved_model", "ascend"),
    ),
    "regression": Case(f"{TABLE} cell=lstm task=regression data.target=load carry=stateless", "table.csv"),
    "generator": Case(
        f"{TINY} data=generator data.train=DATA/walks.py:walks data.valid=DATA/walks.py:walks "
        "data.test=DATA/walks.py:walks data.fit_steps=60 cell=gru",
        "walks.npy",
    ),
    # Large enough for the work to be divided between two threads.
    "sampled_tied": Case(
        f"{WORDS} cell=gru model.tied=true model.dropout=0.1 model.hidden=128 batching.size=32 batching.window=8",
        "lines.txt",
    ),
    "sampled_untied": Case(f"{WORDS} {TINY} cell=dynamic_gru_v2", "lines.txt", ("ascend",)),
}
SWEEPS = {
    "grid": "cell=gru,lstm",
    "search": "optim.lr=tag(log,interval(0.001,0.1)) search.trials=2",
}
SHAPES = {
    "series": "data=npy data.train=DATA/long.npy model.hidden=64 batching.size=32 batching.window=32 "
    "trainer.max_steps=400",
    "words": "data=text data.train=DATA/words.txt cell=lstm model.layers=2 model.hidden=200 batching.size=20 "
    "batching.window=20 trainer.max_steps=60",
}
WALKS = """import numpy as np

def walks(seed):
    for rng in np.random.default_rng(seed).spawn(8):
        yield iter(rng.normal(size=rng.integers(10, 40)).cumsum())
"""


def write_data(folder: Path) -> None:
    """Write the files that the cases read."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for name, words, count in (("text", 20, 100), ("words", 3000, 3000), ("lines", 20, 3)):
        lines = [" ".join(f"w{int(words**u)}" for u in rng.random(rng.integers(3, 14))) for _ in range(count)]
        (folder / f"{name}.txt").write_text("\n".join([*lines, ""]))
    labels = np.arange(30) % 3
    np.save(folder / "arrays.npy", rng.normal(size=(30, 7, 2)) + labels[:, None, None])
    np.save(folder / "labels.npy", labels)
    np.save(folder / "walks.npy", rng.normal(size=(2, 9, 1)))
    np.save(folder / "long.npy", rng.normal(size=(160, 1000, 4)).astype(np.float32))
    (folder / "walks.py").write_text(WALKS)
    rows = [
        f"{pump},{hour},{'' if hour % 13 == 5 else round(np.sin(hour / 2 + ord(pump)), 3)},{rng.normal(hour % 5):.3f}"
        for pump in "abcde"
        for hour in range(50)
        if hour % 17 != 9
    ]
    (folder / "table.csv").write_text("\n".join(["pump,hour,flow,load", *rows, ""]))


class Side:
    """Types commands in the working folder, which holds the MLflow store, and reads what they leave."""

    def __init__(self, data: Path) -> None:
        self.data = data
        self.outputs = (Path("outputs", f"{os.getpid()}-{number}") for number in itertools.count())

    def command(self, name: str, keys: str) -> Findings:
        """Run `seqexp NAME KEYS` in this process, and return its result.json."""
        output = next(self.outputs)
        arguments = [key.replace("DATA", str(self.data)) for key in keys.split()]
        _printed_by(name, [*arguments, f"hydra.run.dir={output}", f"hydra.sweep.dir={output}"])
        return dict(json.loads((output / "result.json").read_text()))

    def train(self, keys: str, steps: int) -> Findings:
        return self.command("train", f"{EVERY_RUN} {keys} trainer.max_steps={steps} {_same_scan()}")

    def learned(self, result: Findings, but_step: int | None = None) -> Findings:
        """A run's final metrics, curves and weights. A run that was stopped has its closing points at `but_step`."""
        run = _client().get_run(result["run_id"])
        found = {"status": result["status"]}
        found |= {f"metrics/{name}": value for name, value in result["metrics"].items() if "speed/" not in name}
        for name in run.data.metrics:
            if "speed/" not in name:
                history = _client().get_metric_history(run.info.run_id, name)
                found[f"curves/{name}"] = sorted(
                    {(point.step, point.value) for point in history if point.step != but_step}
                )
        for which in ("best", "last"):
            found |= _arrays(f"weights/{which}", Path(run.info.artifact_uri, "weights", f"{which}.npz"))
        return found

    def uses(self, name: str, run: str) -> dict[str, Callable[[], Findings]]:
        """What both sides do with the older commit's finished run."""
        case = RUNS[name]
        return {
            "evaluate": lambda: self.command("evaluate", f"run={run} trust=true")["metrics"],
            "predict": lambda: self.predict(case, run),
            "stream": lambda: self.stream(name, run),
            "mlflow_model": lambda: self.serve(run),
        } | {kind: lambda kind=kind: self.export(run, kind) for kind in case.exports}

    def predict(self, case: Case, run: str) -> Findings:
        result = self.command("predict", f"run={run} input=DATA/{case.input}")
        with open(result["output"], newline="", encoding="utf-8") as file:
            return {column[0]: column[1:] for column in zip(*csv.reader(file), strict=True)}

    def stream(self, name: str, run: str) -> Findings:
        """Go on from the state that the older commit saved. It comes first, and so finds none."""
        model = import_module("seqexp").load(run)
        is_text = RUNS[name].input.endswith(".txt")
        first, second = ("w1 w2", "w3 w1") if is_text else np.random.default_rng(0).random((2, 4, len(model.features)))
        if not (saved := Path(f"{name}.state.npz")).exists():
            stream = model.stream()
            stream.feed(first)
            np.savez(saved, **stream.state)
        return {"outputs": model.stream(state=np.load(saved)).feed(second).tolist()}

    def serve(self, run: str) -> Findings:
        """The MLflow model's answer to its own example request."""
        import mlflow
        import pandas as pd

        folder = Path(_client().get_run(run).info.artifact_uri, "model")
        request = json.loads((folder / "serving_input_example.json").read_text())
        rows = pd.DataFrame(request["dataframe_records"])
        return dict(mlflow.pyfunc.load_model(str(folder)).predict(rows).to_dict("list"))

    def export(self, run: str, kind: str) -> Findings:
        """The export's description, and its weights or else its outputs on seeded inputs."""
        folder = Path(self.command("export", f"run={run} format={kind}")["output"])
        about = json.loads((folder / "model.json").read_text())
        found = {f"model.json/{field}": value for field, value in about.items() if field != "checksums"}
        if kind == "ascend":
            return found | _arrays("weights", folder / "weights.npz")
        rng, state = np.random.default_rng(0), np.array(about["initial_state"], np.float32)
        if about.get("vocabulary"):
            inputs: Any = rng.integers(10, size=(3, 1))
        else:
            inputs = rng.random((3, 1, len(about["features"])), np.float32)
        if kind == "onnx":
            session = import_module("onnxruntime").InferenceSession(str(folder / "model.onnx"))
            results = session.run(["outputs", "next_state"], {"inputs": inputs, "state": state})
        else:
            named = import_module("tensorflow").saved_model.load(str(folder))(inputs, state)
            results = [named["outputs"].numpy(), named["next_state"].numpy()]
        return found | {"outputs": results[0].tolist(), "next_state": results[1].tolist()}

    def sweep(self, name: str) -> Findings:
        """The sweep's trials and runs. Typed again, it must give the same runs, with the times at which they ended."""
        keys = f"-m {EVERY_RUN} {TABLE} trainer.max_steps=2 tracking.sweep={name} {SWEEPS[name]}"
        result, client = self.command("train", keys), _client()
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        runs = client.search_runs(experiments, f"tags.sweep = '{name}'")
        found = {field: [trial[field] for trial in result["trials"]] for field in ("run_id", "status", "score")}
        return found | {"runs": sorted((run.info.run_id, run.info.end_time) for run in runs)}

    def older(self, name: str) -> dict[str, Findings]:
        """Make a case's runs, and find what the working tree is held to. Any failure here ends the comparison."""
        if name in SWEEPS:
            return {"sweep": self.sweep(name)}
        whole, stopped = (self.train(RUNS[name].keys, steps) for steps in (END, STOP))
        Path(f"{name}.runs.json").write_text(json.dumps([whole["run_id"], stopped["run_id"]]))
        learned = {"train": self.learned(whole), "resume": self.learned(whole, STOP)}  # before evaluate logs to the run
        return learned | {check: find() for check, find in self.uses(name, whole["run_id"]).items()}

    def newer(self, name: str) -> dict[str, Findings]:
        """Train a case afresh, and resume and use the older commit's runs. A failure is a finding."""
        if name in SWEEPS:
            return {"sweep": _attempt(lambda: self.sweep(name))}
        whole, stopped = json.loads(Path(f"{name}.runs.json").read_text())
        resume = f"resume={stopped} trainer.max_steps={END} trust=true {_same_scan()}"
        checks = {
            "train": lambda: self.learned(self.train(RUNS[name].keys, END)),
            "resume": lambda: self.learned(self.command("train", resume), STOP),
        }
        return {check: _attempt(find) for check, find in (checks | self.uses(name, whole)).items()}

    def speed(self, shape: str) -> float:
        """Targets a second, in one run of this shape."""
        keys = f"tracking.figures=false trainer.epochs=100 {SHAPES[shape]} {_same_scan()}"
        run = _client().get_run(self.command("train", keys)["run_id"])
        return float(run.data.metrics["speed/targets_per_second"])


def _printed_by(command: str, arguments: list[str]) -> str:
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            import_module(f"seqexp.{command}").main(arguments)
    except SystemExit as ending:
        if ending.code:
            raise RuntimeError(f"seqexp {command} {' '.join(arguments)}\n{printed.getvalue()[-2000:]}") from None
    return printed.getvalue()


@cache
def _same_scan() -> str:
    """The override that keeps a tree from choosing its scan by speed, if it has such a choice."""
    import yaml

    return "trainer.scan=xla" if "scan" in yaml.safe_load(_printed_by("train", ["--cfg", "job"]))["trainer"] else ""


@cache
def _client() -> Any:
    return import_module("mlflow").MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")


def _arrays(prefix: str, path: Path) -> Findings:
    with np.load(path) as arrays:
        return {f"{prefix}/{name}": arrays[name].tolist() for name in arrays if name != "checksum"}


def _attempt(find: Callable[[], Findings]) -> Findings:
    try:
        return find()
    except Exception:
        return {"failure": traceback.format_exc(limit=-3)}


def _strangers(tree: Path) -> Iterator[str]:
    """The files of seqexp that came from outside `tree`. An editable install supplies any module that a tree lacks."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if f"{name}.".startswith(("seqexp.", "hydra_plugins.seqexp")) else None
        if file and not Path(file).resolve().is_relative_to(tree):
            yield file


def main() -> None:
    """Answer each name on standard input with a line of JSON. The arguments are a method of `Side`, and the data."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    answer, tree = getattr(Side(Path(sys.argv[2])), sys.argv[1]), Path(os.environ["PYTHONPATH"]).resolve()
    for name in sys.stdin:
        found = answer(name.strip())
        if stranger := next(_strangers(tree), None):
            sys.exit(f"{stranger} was imported, which is not in {tree}.")
        print(json.dumps(found, default=str), file=answers, flush=True)


if __name__ == "__main__":
    main()
