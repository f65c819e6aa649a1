"""Train a recurrent model, and log it to MLflow.

    python -m seqexp.train +exp=ptb_fast
    python -m seqexp.train +exp=ptb cell=gru carry=stateless model.hidden=256
    python -m seqexp.train data=text data.train=book.txt
    python -m seqexp.train data=table data.train=logs.csv data.id=machine data.time=ts
    python -m seqexp.train resume=last
    python -m seqexp.train rerun=last seed=1
    python -m seqexp.train -m +exp=recall cell=gru,lstm carry=stateful,stateless seed=0,1,2
    python -m seqexp.train -m +search=quick hydra/launcher=joblib

With no arguments, it lists the experiments and the groups. Add --cfg job to see every key and its value, and
--config-dir FOLDER to use experiments, cells and sources of your own.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from seqexp.base import garbage
from seqexp.cli.command import run_command
from seqexp.config.defaults import CONF, options
from seqexp.config.invocation import Invocation, write_result
from seqexp.config.overrides import retyped
from seqexp.config.run_config import GROUPS, Config
from seqexp.errors import RunError

if TYPE_CHECKING:
    from seqexp.sweeps.multirun import Multirun


def train(invocation: Invocation) -> None:
    """Train or resume one run, and write its result."""
    config = Config(invocation.values, invocation.choices)
    if not (config.keys.resume or config.keys.rerun):
        config.check()  # before the imports below, so that a mistake is answered at once
    from seqexp.experiment import lifecycle, start
    from seqexp.experiment.rerun import repeated, repeated_run
    from seqexp.experiment.workers import place_in_cluster

    cluster = place_in_cluster(config)
    config = repeated(config, invocation.overrides)
    overrides = (*invocation.primary, *retyped(invocation.overrides, invocation.code_folders))
    launch = lifecycle.Launch(
        overrides=overrides, code_folders=invocation.code_folders, cluster=cluster, repeats=repeated_run(config)
    )
    result = start.train(config, launch)
    if not (config.keys.resume or config.names_foreign_code()):
        garbage.skip_at_exit()
    try:
        invocation.write_result(result.to_json())
    except RunError:
        if not result.error:  # else that says more, as of a full disk
            raise
    if result.error:
        raise result.error


def sweep(multirun: Multirun) -> None:
    """Run a grid or a search, and write its result however it ends."""
    from seqexp.sweeps import summary
    from seqexp.sweeps.sweeper import Sweep

    swept = Sweep(multirun)
    try:
        swept.run()
    finally:
        if swept.begun:
            comparison = summary.rank(swept)
            write_result(multirun.output, summary.result(swept, comparison))
    summary.conclude(swept, comparison)


def catalogue() -> str:
    """List the experiments and the groups, for the command with no arguments."""
    lines = ["Choose an experiment, as in: python -m seqexp.train +exp=ptb_fast", ""]
    for name in options("exp"):
        text = (CONF / "exp" / f"{name}.yaml").read_text("utf-8")
        comments = (line[1:] for line in text.splitlines() if line.startswith("#") and "@package" not in line)
        lines.append(f"  +exp={name:<12}{next(comments, '')}")
    lines += ["", "Switch any group, with or without an experiment:", ""]
    lines += [f"  {group}={'|'.join(options(group))}" for group in GROUPS]
    lines += ["", f"Sweep with -m: a grid, as in cell=gru,lstm seed=0,1,2, or +search={'|'.join(options('search'))}"]
    return "\n".join([*lines, "", "More: --help"])


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `train` command."""
    if not (sys.argv[1:] if arguments is None else arguments):
        print(catalogue())
        return
    run_command("train", train, __doc__, arguments, sweep)


if __name__ == "__main__":
    main()
