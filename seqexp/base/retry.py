"""Try again through a failure that may pass."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seqexp.base.messages import log


@dataclass
class Retry:
    """Repeats a call that raises a `transient` error, for up to `seconds`. The first failure is logged as `warning`."""

    seconds: float
    warning: str
    transient: type[Exception]

    def __call__(self, call: Callable[[], Any]) -> Any:
        """Return `call()`."""
        deadline = None
        while True:
            try:
                return call()
            except self.transient:
                if deadline is None and self.seconds:
                    deadline = time.monotonic() + self.seconds
                    log.warning(self.warning)
                if deadline is None or time.monotonic() >= deadline:
                    raise
            time.sleep(0.5)
