"""The logger through which every part speaks to the user. Commands show its notes; libraries see its warnings."""

import logging
import os
import sys

from seqexp.base.passwords import conceal

log = logging.getLogger("seqexp")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        # Looked up each time: a progress bar swaps the streams, to keep lines above itself.
        stream = sys.stderr if warning else sys.stdout
        text = ("warning: " if warning else "") + conceal(record.getMessage())
        encoding = stream.encoding or "utf-8"
        try:
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
        except OSError:  # the reader has left, as `head` does, or the terminal, which is no reason to fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def log_to_terminal() -> None:
    """Show notes on standard output and warnings on standard error."""
    if not any(isinstance(handler, _Handler) for handler in log.handlers):
        log.addHandler(_Handler())
        log.setLevel(logging.INFO)
        log.propagate = False
