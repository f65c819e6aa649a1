"""What holds for TensorFlow in the whole process: its threads, its determinism and its memory."""

from __future__ import annotations

import ctypes
import os
import platform
import secrets

from seqexp.backend.runtime import tf
from seqexp.base.machine import visible_cores

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


def thread_count() -> int:
    """How many threads TensorFlow computes with."""
    chosen = tf.config.threading.get_intra_op_parallelism_threads() or int(os.getenv("TF_NUM_INTRAOP_THREADS") or 0)
    return chosen or visible_cores()


def threads_per_replica() -> int:
    """The threads that one scan may keep busy. Under a strategy, this process's replicas scan at the same time."""
    replicas = len(tf.distribute.get_strategy().extended.worker_devices) if tf.distribute.has_strategy() else 1
    return max(thread_count() // replicas, 1)


def keep_freed_memory() -> None:
    """Have glibc keep what a step frees. Else the next step faults its large arrays in again, page by page."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 1 << 30), (_M_TOP_PAD, 1 << 26)):
            ctypes.CDLL(None).mallopt(option, value)


def wants_determinism() -> bool:
    """Unless TensorFlow's own variable says no. On a GPU, some operations are quicker without."""
    return os.getenv("TF_DETERMINISTIC_OPS", "1").lower() not in ("0", "false")


def be_deterministic() -> None:
    """Make every operation repeat bit for bit. This holds for the whole process, so only training asks for it."""
    if not wants_determinism():
        return
    tf.config.experimental.enable_op_determinism()
    try:
        tf.random.uniform(())
    except RuntimeError:  # it now refuses to draw without a seed, which would break the caller's own code
        tf.random.set_seed(secrets.randbits(31))
