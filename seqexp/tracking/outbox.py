"""What a run has yet to send to the store. A thread sends it in order, so that training never waits for an outage."""

import time
from collections import deque
from collections.abc import Callable
from concurrent import futures

from seqexp.tracking.client import Client, in_background

Point = tuple[str, float, int, int]
"""A metric's key and value, the time in milliseconds, and the step."""

SEND_SECONDS = 2.0
_PROMPT_SECONDS = 1.0
"""Training waits so long for a new sending. Beside it, the thread would starve for Python's lock."""


class Outbox:
    """The metric `points` and the other `calls` to MLflow that wait to be sent for one run."""

    def __init__(self, client: Client, run_id: str) -> None:
        self.client, self.run_id = client, run_id
        self.points: list[Point] = []
        self.calls: deque[Callable[[], object]] = deque()
        self._sending: futures.Future[None] | None = None
        self._sent_at = 0.0

    def send(self, wait: bool = False) -> None:
        """Send what is waiting, at most every few seconds. With `wait`, return only when all of it is sent.

        Raises `StoreFailed` if a sending has failed for good. What it could not send still waits.
        """
        self._collect(None if wait else 0)
        due = wait or time.monotonic() - self._sent_at >= SEND_SECONDS
        if due and not self._sending and (self.points or self.calls):
            self._sending = in_background(self._send_all)
            self._collect(None if wait else _PROMPT_SECONDS)

    def abandon(self) -> None:
        """Send nothing more. By the time that the store is back, another process may have the run."""
        self.points = []
        self.calls = deque()
        self._sending = None

    def _collect(self, seconds: float | None) -> None:
        sending = self._sending
        if sending and futures.wait([sending], seconds).done:
            self._sending = None
            self._sent_at = time.monotonic()
            sending.result()

    def _send_all(self) -> None:
        from mlflow.entities import Metric

        points, calls = self.points, self.calls
        while (points or calls) and calls is self.calls:
            if batch := points[:900]:  # the store ignores a point that it has, with the same time
                self.client.log_batch(self.run_id, metrics=[Metric(*point) for point in batch])
                del points[: len(batch)]
            else:
                calls[0]()
                calls.popleft()
