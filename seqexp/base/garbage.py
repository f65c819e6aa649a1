"""TensorFlow and MLflow are a million objects that never become garbage. Searching them for it takes seconds."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


def import_quickly(module: str) -> None:
    """Import a large library with the garbage collector off."""
    if module not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(module)
        finally:
            frozen = gc.get_freeze_count()
            gc.freeze()
            if not frozen:
                gc.unfreeze()  # into the oldest generation, without a search
            gc.enable()


@contextmanager
def only_new_objects() -> Iterator[None]:
    """Inside, the garbage collector passes over all that existed before."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def skip_at_exit() -> None:
    """Only where no code of the user's has run: a file that their module left open would lose its last lines."""
    atexit.register(gc.freeze)
