"""Try again through a failure that may pass."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seqexp.base.messages import log
from seqexp.errors import RunError


@dataclass
class Retry:
    """Repeats a call that raises a `transient` error, until the failures have lasted `seconds`.

    The first failure is logged as `warning(error)`, and the last is raised as `final(error)`. A `RunError` is a verdict
    of our own, and is never retried.
    """

    seconds: float
    warning: Callable[[Exception], str]
    final: Callable[[Exception], Exception] = lambda error: error
    transient: type[Exception] = Exception
    failing_since: float | None = None

    def __call__(self, call: Callable[[], Any], wait: bool = True) -> Any:
        """Return `call()`. Without `wait`, a failure returns None, and the clock runs on until a call succeeds."""
        while True:
            try:
                result, self.failing_since = call(), None
                return result
            except RunError:
                raise
            except self.transient as error:
                if self.failing_since is None:
                    self.failing_since = time.monotonic()
                    log.warning(self.warning(error))
                if time.monotonic() - self.failing_since >= self.seconds:
                    raise self.final(error) from None
            if not wait:
                return None
            time.sleep(0.5)
