"""The ways in which a command ends badly. Each carries its exit status."""

from __future__ import annotations

import signal
import traceback


class UserError(ValueError):
    """A mistake in the config or the data. The message says what is wrong, where, and what to do."""

    status = 2


class OtherData(UserError):
    """The data is not what a stored run was trained on."""


class RunError(RuntimeError):
    """A failure of a run that has begun. The traceback of its `__cause__` is shown, if it has one."""

    status = 1


class Diverged(RunError):
    """The loss, a gradient or a weight is no longer finite."""


class SourceFailed(RunError):
    """The user's generator raised, stalled or gave a step that does not fit."""


class WorkerLost(RunError):
    """One of the processes that train a run together has died, or cannot be reached."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__(number)
        self.status = 128 + number


def traceback_of(error: BaseException) -> str:
    """The traceback that the user should see, if any: our own errors have a message instead."""
    if isinstance(error, UserError):
        return ""
    shown = error.__cause__ if isinstance(error, RunError) else error
    return "".join(traceback.format_exception(shown)) if shown else ""
