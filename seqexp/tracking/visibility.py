"""Before a run trains: will its files lie where the store's other users find them?"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from seqexp.errors import UserError
from seqexp.tracking.repositories import ServersDisk
from seqexp.tracking.run import Run

_PROBE = ".probe"


def check_shared_with_server(run: Run) -> None:
    """Refuse, and take back, a new run in a plain folder that the server does not see as this machine does."""
    if run.is_remote:
        return
    made = [folder for folder in (run.folder, *run.folder.parents) if not os.path.exists(folder)]
    shared = False
    with suppress(OSError):
        run.folder.mkdir(parents=True, exist_ok=True)
        Path(run.folder, _PROBE).touch()
        shared = _PROBE in ServersDisk(run.client, run.record).sizes("")
        Path(run.folder, _PROBE).unlink()
    if not shared:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        run.discard_if_empty()
        raise UserError(
            f"This experiment keeps its files in {run.folder.parents[1]} on the server's disk, which this machine "
            "cannot write to, so nobody else could open the run. Choose a new tracking.experiment: the server takes "
            "the files of those that it makes."
        )


def check_like_earlier(earlier: Iterable[Run]) -> None:
    """Refuse an experiment of a database if this machine finds the files of none of its latest runs."""
    if (runs := [run for run in earlier if run.record.data.metrics]) and all(run.out_of_reach for run in runs):
        raise UserError(
            f"This experiment's runs have their files in {runs[0].place} and beside it, where this machine finds "
            "none. Mount that folder, or choose a new tracking.experiment, with tracking.artifacts."
        )
