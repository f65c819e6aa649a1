"""Show what a source reads: sequences, lengths, features, what was skipped, and each batching's padding.

    python -m seqexp.describe +exp=regimes
    python -m seqexp.describe data=npy data.train=series.npy data.labels=labels.npy
    python -m seqexp.describe data=table data.train=logs.csv data.id=machine data.time=ts
    python -m seqexp.describe data=generator data.train=simulation.py:sequences

It takes the keys of train, and starts no run. All that it finds is also written to result.json.
"""

from __future__ import annotations

from collections.abc import Sequence

from seqexp.base.messages import log
from seqexp.cli.command import run_command
from seqexp.config.invocation import Invocation


def describe(invocation: Invocation) -> None:
    from seqexp.config.run_config import Config
    from seqexp.experiment.description import description_of
    from seqexp.experiment.rerun import repeated

    description = description_of(repeated(Config(invocation.values, invocation.choices), invocation.overrides))
    invocation.write_result(description)
    log.info(description)
    description.warn()
    log.info(f"\nThis is also in {invocation.output}/result.json.")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("train", describe, __doc__, arguments)


if __name__ == "__main__":
    main()
