"""Train with several counts of workers in this one process, and write what came out. See test_distributed.py."""

import json
import sys
from pathlib import Path

import psutil

import seqexp
from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.experiment.preparation import build_loop, prepared
from seqexp.experiment.workers import workers_for
from seqexp.nn.cells import LSTM
from seqexp.nn.scan.native import window
from seqexp.training.step import TrainStep

listening, threads = [], {}


class Mine(LSTM):
    """Only this process has it, as with a notebook's cell."""


def watched(self, *given, learn=TrainStep.__call__):
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        listening.append([socket.laddr for socket in process.net_connections("all") if socket.status == "LISTEN"])
    return learn(self, *given)


def noted(self, cell, learned_initial, shape, count, *more, build=window.WindowKernels.__init__):
    threads[shape[1]] = count
    build(self, cell, learned_initial, shape, count, *more)


def trained(overrides):
    invocation = compose("train", overrides, None)
    config, workers = workers_for(Config(invocation.values, invocation.choices), None)
    with prepared(config) as data:
        loop = build_loop(config, data, "float32", {}, config.trainer.scan, workers)
        for _ in loop.reports():
            pass
    arrays = loop.checkpoint().arrays
    found = {f"{group}/{name}": array.tolist() for group in arrays for name, array in arrays[group].items()}
    return found | loop.train_metrics()


if __name__ == "__main__":
    run, cases = json.loads(sys.argv[1])
    TrainStep.__call__, window.WindowKernels.__init__ = watched, noted
    run.append("cell._target_=__main__.Mine")
    fits = [seqexp.fit([*run, f"trainer.workers={count}"]) for count in (1, 2)]
    found = {"runs": [fit.run_id for fit in fits], "listening": [*listening], "threads": dict(threads)}
    found["resumed"] = []
    for change in ([], ["trainer.workers=3"]):
        run_id = seqexp.fit([*run, "trainer.workers=2", "trainer.max_steps=10"]).run_id
        found["resumed"].append(
            seqexp.fit([f"resume={run_id}", "trust=true", "trainer.max_steps=null", *change]).run_id
        )
    found["pairs"] = [[trained([*case, f"trainer.workers={count}"]) for count in (1, 3)] for case in cases]
    Path("found.json").write_text(json.dumps(found))
