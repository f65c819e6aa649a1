"""Train each case of a JSON list alone, and then with three workers. TensorFlow joins one team in a process."""

import json
import sys
from pathlib import Path

import psutil

from seqexp.cli import compose
from seqexp.config.run_config import Config
from seqexp.experiment.preparation import build_loop, prepared
from seqexp.experiment.workers import team_for


def configured(overrides):
    invocation = compose("train", overrides, None)
    return Config(invocation.values, invocation.choices)


def trained(config, team):
    with prepared(config) as data:
        loop = build_loop(config, data, "float32", {}, config.trainer.scan, team)
        for _ in loop.reports():
            pass
    arrays = loop.checkpoint().arrays
    found = {f"{group}/{name}": array.tolist() for group in arrays for name, array in arrays[group].items()}
    return found | loop.train_metrics()


if __name__ == "__main__":
    with team_for(configured(["trainer.workers=3"]), None) as (_, team):
        listening = [one.laddr.ip for one in psutil.Process().net_connections() if one.status == "LISTEN"]
        pairs = [[trained(configured(case), one) for one in (None, team)] for case in json.loads(sys.argv[1])]
    Path("found.json").write_text(json.dumps({"pairs": pairs, "listening": listening}))
