"""Import TensorFlow: quietly, and with the fastest kernels. Take `tf` from here."""

from __future__ import annotations

import ctypes
import logging
import os
import platform
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeAlias

from seqexp.base.machine import visible_cores

if "tensorflow" not in sys.modules:  # else it is the user's, with their settings
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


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


with _held_back_stderr():
    import tensorflow as tf


@cache
def start_quietly() -> None:
    """Not at import: once TensorFlow has started, its user can no longer choose its devices and threads."""
    with _held_back_stderr():
        tf.get_logger().setLevel(logging.ERROR)
        tf.config.list_physical_devices()
        # XLA announces its first compilation, so let that happen here.
        with suppress(tf.errors.OpError):
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))


def thread_count() -> int:
    """How many threads TensorFlow computes with."""
    chosen = tf.config.threading.get_intra_op_parallelism_threads() or int(os.getenv("TF_NUM_INTRAOP_THREADS") or 0)
    return chosen or visible_cores()


def keep_freed_memory() -> None:
    """Have glibc keep what a step frees. Else the next step faults its large arrays in again, page by page."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 1 << 30), (_M_TOP_PAD, 1 << 26)):
            ctypes.CDLL(None).mallopt(option, value)


def be_deterministic() -> None:
    """Make every operation repeat bit for bit. This holds for the whole process, so only training asks for it."""
    tf.config.experimental.enable_op_determinism()
    try:
        tf.random.uniform(())
    except RuntimeError:  # it now refuses to draw without a seed, which would break the caller's own code
        tf.random.set_seed(secrets.randbits(31))


@contextmanager
def forgetting_gradients() -> Iterator[None]:
    """Trace in here what is never differentiated again.

    TensorFlow lists each `tf.custom_gradient` of a trace for ever, and so keeps the whole graph and its weights.
    """
    from tensorflow.python.framework import ops

    listed = getattr(getattr(ops, "_gradient_registry", None), "_registry", {})
    before = set(listed)
    try:
        yield
    finally:
        for name in set(listed) - before:
            if name.startswith("CustomGradient-"):
                del listed[name]


Tensor: TypeAlias = Any
"""A tf.Tensor. A name's ending gives its shape: T steps, B lanes, H units, G projected, F features, K outputs."""

__all__ = [
    "Tensor",
    "be_deterministic",
    "forgetting_gradients",
    "keep_freed_memory",
    "start_quietly",
    "tf",
    "thread_count",
]
