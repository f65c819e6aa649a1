"""Keep two commands that run the same sweep from starting the same trial."""

from __future__ import annotations

import hashlib
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from seqexp.errors import RunError
from seqexp.sweeps.trial import Trial
from seqexp.tracking.artifacts import state_folder
from seqexp.tracking.store import Store


class TrialLocks:
    """A file lock for each trial that this command has started. A run's own claim comes too late: it needs the run.

    The files lie beside a SQLite store, where all of its users see them, and otherwise in the user's own folder.
    """

    def __init__(self, store: Store, experiment_id: str, sweep: str) -> None:
        self.folder = Path(f"{store.file}.locks") if store.file else state_folder() / "locks"
        self.sweep = ("" if store.file else store.uri, experiment_id, sweep)
        self.held: dict[str, BaseFileLock] = {}

    def acquire(self, trial: Trial) -> bool:
        """Returns False if another command has the trial."""
        lock = FileLock(self.folder / hashlib.sha256(repr((self.sweep, trial.key)).encode()).hexdigest()[:32])
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            raise RunError(f"Cannot write to {self.folder}: {error.strerror}. Make the folder writable.") from None
        self.held[trial.key] = lock
        return True

    def release(self, trial: Trial) -> None:
        """Leave the trial to any other command."""
        self.held.pop(trial.key).release()

    def close(self) -> None:
        """Release every trial."""
        while self.held:
            self.held.popitem()[1].release()
