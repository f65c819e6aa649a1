"""Import TensorFlow: at its first use, quietly, and with the fastest kernels. Take `tf` from here.

The import takes seconds. Without it, a model can still be described, counted and checked against its data.
"""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

from seqexp.base.garbage import import_quickly

Tensor: TypeAlias = Any
"""A tf.Tensor. A name's ending gives its shape: T steps, B lanes, H units, G projected, F features, K outputs."""

LOGICAL_CPUS = 8
"""None can be added once TensorFlow has started, so these wait for a later run's replicas. They share all threads."""


@cache
def load_tensorflow() -> Any:
    """The module itself. Call this before importing a user's code, which would import it with other settings."""
    if "tensorflow" not in sys.modules:  # else it is the user's, with their settings
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    with _held_back_stderr():
        # TensorFlow imports this if it can, and with it all of Keras, which nothing here needs. `tf.keras` still works.
        with _absent("keras.src.optimizers"):
            import_quickly("tensorflow")
        return import_module("tensorflow")


class _TensorFlow:
    def __getattr__(self, name: str) -> Any:
        return getattr(load_tensorflow(), name)


tf: Any = _TensorFlow()


@cache
def start_quietly(replicas: int = 1) -> None:
    """Start TensorFlow's runtime. Not at import: after this, its user can no longer choose its devices and threads."""
    with _held_back_stderr():
        tf.get_logger().setLevel(logging.ERROR)
        cpu = tf.config.list_physical_devices("CPU")[0]
        if not tf.config.get_logical_device_configuration(cpu):
            logical = [tf.config.LogicalDeviceConfiguration()] * max(replicas, LOGICAL_CPUS)
            with suppress(RuntimeError):  # it has started already
                tf.config.set_logical_device_configuration(cpu, logical)
        # XLA announces its first compilation, so let that happen here.
        with suppress(tf.errors.OpError):
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))


@contextmanager
def _absent(module: str) -> Iterator[None]:
    """Inside, importing `module` fails, unless it is imported already."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module] is None:
            del sys.modules[module]


@contextmanager
def _held_back_stderr() -> Iterator[None]:
    """TensorFlow's C++ writes at start-up whatever its log level says. That is shown only if the start fails."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
