"""Only one process trains a run at a time."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from seqexp.errors import RunError, UserError
from seqexp.tracking.run import Run

HEARTBEAT_TAG = "seqexp.heartbeat"
BEAT_SECONDS = 10
SILENT_SECONDS = 45


@contextmanager
def claim(run: Run) -> Iterator[None]:
    """Hold the run: by a file lock, which dies with its process, and against other machines by a heartbeat.

    A run that is RUNNING with neither was killed, and may be taken over.
    """
    here = f"{socket.gethostname()}:{run.folder}"
    lock = FileLock(run.folder / ".lock")
    try:
        run.folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Run {run.id} is being trained by another process. Stop that one first.") from None
    except OSError as error:
        raise RunError(f"Cannot write to {run.folder}: {error.strerror}. Make the folder writable.") from None
    done = threading.Event()

    def beat() -> None:
        with suppress(Exception):  # an outage is for `Run.send` to notice
            run.client.set_tag(run.id, HEARTBEAT_TAG, f"{time.time():.0f} {here}")

    def keep_beating() -> None:
        while not done.wait(BEAT_SECONDS):
            beat()

    try:
        record = run.client.get_run(run.id)
        when, _, holder = record.data.tags.get(HEARTBEAT_TAG, "0").partition(" ")
        silence = time.time() - float(when)
        if record.info.status == "RUNNING" and holder != here and silence < SILENT_SECONDS:
            raise UserError(
                f"Run {run.id} is being trained by another process, on {holder.partition(':')[0]}. Stop that one "
                f"first or, if it is dead, try again in {SILENT_SECONDS - silence:.0f} s."
            )
        beat()
        threading.Thread(target=keep_beating, daemon=True).start()
        yield
    finally:
        done.set()
        lock.release()
