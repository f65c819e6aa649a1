"""What a run has yet to send to the store. It waits out an outage in order, and nothing is sent twice."""

import time
from collections.abc import Callable
from typing import Any

from seqexp.base.messages import log
from seqexp.base.passwords import redact
from seqexp.base.retry import Retry
from seqexp.errors import RunError

Point = tuple[str, float, int, int]
"""A metric's key and value, the time in milliseconds, and the step."""

SEND_SECONDS = 2.0


class StoreLost(RunError):
    """The store has taken nothing for longer than `tracking.outage_seconds`."""


class Outbox:
    """The metric `points` and the other `calls` to MLflow that wait to be sent for one run."""

    def __init__(self, client: Any, run_id: str, outage_seconds: float) -> None:
        self.client, self.run_id, self.retry = client, run_id, outage_retry(outage_seconds)
        self.points: list[Point] = []
        self.calls: list[Callable[[], object]] = []
        self._tried = 0.0

    def send(self, wait: bool = False) -> None:
        """Send what is waiting, at most every few seconds. With `wait`, return only when all of it is sent."""
        if (self.points or self.calls) and (wait or time.monotonic() - self._tried >= SEND_SECONDS):
            self.retry(self._send_all, wait)
            self._tried = time.monotonic()

    def _send_all(self) -> None:
        from mlflow.entities import Metric

        while self.points:
            self.client.log_batch(self.run_id, metrics=[Metric(*point) for point in self.points[:900]])
            del self.points[:900]
        while self.calls:
            self.calls[0]()
            del self.calls[0]
        if self.retry.failing_since is not None:
            log.info("The tracking store is back. Nothing was lost.")


def outage_retry(seconds: float) -> Retry:
    """Retry calls to the store, on any error: MLflow passes on whatever its database or HTTP client raises."""
    retry: Retry = Retry(
        seconds,
        lambda error: f"The tracking store takes nothing ({reason_of(error)}). Trying for {retry.seconds:g} s.",
        lambda error: StoreLost(f"The tracking store has taken nothing for {retry.seconds:g} s: {reason_of(error)}."),
    )
    return retry


def reason_of(error: Exception) -> str:
    """A store's error in a few words, with no password."""
    text = redact(str(error).strip().split("\n")[0])
    return "the server does not answer" if "Max retries exceeded" in text else text[:300]
