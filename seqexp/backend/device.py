"""The device on which TensorFlow computes. Whatever differs between a CPU and a GPU asks here."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from seqexp.backend.runtime import start_quietly, tf
from seqexp.base.machine import has_bfloat16

_BFLOAT16_CAPABILITY = 8
"""Tensor cores take bfloat16 from this compute capability on."""


@dataclass(frozen=True)
class Device:
    """A CPU or a GPU."""

    name: str
    """CPU, or the GPU's model. Runs repeat bit for bit only on one."""
    has_bfloat16: bool
    is_gpu: bool = False
    memory: int | None = None
    """A GPU's bytes that TensorFlow may take."""


def current() -> Device:
    """Where operations go: to the first GPU or the CPU, or to that of an enclosing `tf.device`."""
    start_quietly()
    with tf.init_scope():
        place = tf.DeviceSpec.from_string(tf.add(0.0, 0.0).device)
    return _gpu(place.device_index) if place.device_type == "GPU" else Device("CPU", has_bfloat16())


@cache
def _gpu(index: int) -> Device:
    """The logical GPU of this index. A physical one may have been split into several."""
    visible = tf.config.get_visible_devices("GPU")
    physical = [gpu for gpu in visible for _ in tf.config.get_logical_device_configuration(gpu) or [None]]
    details = tf.config.experimental.get_device_details(physical[index])
    major, _ = details.get("compute_capability", (0, 0))
    return Device(details.get("device_name", "GPU"), major >= _BFLOAT16_CAPABILITY, True, _memory(f"GPU:{index}"))


def _memory(name: str) -> int:
    """Only a session tells a device's limit. It takes the runtime's config, and so leaves hidden GPUs alone."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        return next(found.memory_limit_bytes for found in session.list_devices() if found.name.endswith(f":{name}"))
