"""Only one process trains a run at a time."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from seqexp.errors import RunError, UserError
from seqexp.tracking.client import using_mlflow
from seqexp.tracking.run import Run

HEARTBEAT_TAG = "seqexp.heartbeat"
BEAT_SECONDS = 10
SILENT_SECONDS = 45
_RACE_SECONDS = 0.5


@contextmanager
def claim(run: Run) -> Iterator[None]:
    """Hold the run: by a file lock, which dies with its process, and against other machines by a heartbeat.

    A run that is RUNNING with neither was killed, and may be taken over.
    """
    if run.out_of_reach:
        raise UserError(
            f"Run {run.id} has results, but its files are in {run.place}, which this machine cannot write to. "
            "Go on with it where it was trained, or start a new run from its weights with init_from=."
        )
    here = f"{socket.gethostname()}:{run.folder}"
    lock = FileLock(run.folder.with_name(f".{run.id}.lock"))  # beside the folder, or MLflow would list it
    try:
        run.folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Run {run.id} is being trained by another process. Stop that one first.") from None
    except OSError as error:
        raise RunError(f"Cannot write to {run.folder}: {error.strerror}. Make the folder writable.") from None
    done = threading.Event()

    def beat(timestamp: float) -> None:
        with suppress(Exception):  # an outage is for `Run.send` to notice
            run.client.set_tag(run.id, HEARTBEAT_TAG, f"{timestamp:.0f} {here}")

    def refuse_if_held() -> bool:
        """Returns whether any process has held the run before."""
        tags = run.client.get_run(run.id).data.tags
        when, _, holder = tags.get(HEARTBEAT_TAG, "0").partition(" ")
        silence = time.time() - float(when)
        if holder != here and silence < SILENT_SECONDS:
            raise UserError(
                f"Run {run.id} is being trained by another process, on {holder.partition(':')[0]}. Stop that one "
                f"first or, if it is dead, try again in {SILENT_SECONDS - silence:.0f} s."
            )
        return HEARTBEAT_TAG in tags

    def keep_beating() -> None:
        while not done.wait(BEAT_SECONDS):
            beat(time.time())

    beating = threading.Thread(target=keep_beating, daemon=True)
    try:
        held_before = refuse_if_held()
        beat(time.time())
        if held_before and run.is_remote:  # of two machines that claim it at once, the later to write keeps it
            time.sleep(_RACE_SECONDS)
            refuse_if_held()
        beating.start()
        with using_mlflow():  # once for the run: to change the environment beside TensorFlow's threads is unsafe
            yield
    finally:
        done.set()
        if beating.ident:
            with run.client.retry_for(0):
                beat(0)  # long ago, so that another machine need not wait
        lock.release()
