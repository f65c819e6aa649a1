"""Import TensorFlow: quietly, deterministically, and with the fastest kernels. Take `tf` from here."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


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

    tf.get_logger().setLevel(logging.ERROR)
    tf.config.experimental.enable_op_determinism()
    tf.config.list_physical_devices()
    # XLA announces its first compilation, so let that happen here.
    with suppress(tf.errors.OpError):
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))

Tensor: TypeAlias = Any
"""A tf.Tensor. A name's ending gives its shape: T steps, B lanes, H units, G projected, F features, K outputs."""

__all__ = ["Tensor", "tf"]
