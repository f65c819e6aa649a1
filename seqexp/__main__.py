"""Experiments on recurrent networks. `seqexp NAME` is `python -m seqexp.NAME`.

    seqexp train      train a model, resume a run, or sweep with -m
    seqexp describe   show what a source reads
    seqexp evaluate   score a run again
    seqexp predict    write a run's predictions for new data
    seqexp generate   continue a text or a series
    seqexp analyze    read out, cluster and explore a run's gates
    seqexp compare    rank the runs of a sweep
    seqexp export     write a run as ONNX, as a SavedModel, or for the Ascend NPU
    seqexp ui         open MLflow's UI
    seqexp doctor     check and time seqexp on this machine's CPU or GPU

Each has its own --help.
"""

import re
import sys
from importlib import import_module

COMMANDS = re.findall(r"^ +seqexp (\w+)", __doc__, re.MULTILINE)


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(__doc__.strip())
    elif name in COMMANDS:
        import_module(f"seqexp.{name}").main(arguments)
    else:
        print(f"error: there is no command {name}. Choose from {', '.join(COMMANDS)}.", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
