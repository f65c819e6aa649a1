"""The device on which TensorFlow computes. Whatever differs between a CPU and a GPU asks here."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from seqexp.backend.runtime import start_quietly, tf
from seqexp.base.machine import has_bfloat16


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
    from tensorflow.python.client.device_lib import list_local_devices
    from tensorflow.python.eager.context import context

    # Without the runtime's own config, this would make the devices anew, the hidden GPUs among them, and fail.
    devices = list_local_devices(context().config)
    found = next(one for one in devices if one.name.endswith(f"GPU:{index}") and one.device_type == "GPU")
    return described_gpu(found.physical_device_desc, found.memory_limit)


def described_gpu(description: str, memory: int) -> Device:
    """From TensorFlow's description, which a logical GPU has too. Tensor cores take bfloat16 from capability 8 on."""
    fields = dict(field.partition(": ")[::2] for field in description.split(", "))
    major = re.match(r"\d+", fields.get("compute capability", ""))  # as in 8.6, 9.0a or 10.0f
    return Device(fields.get("name", "GPU"), major is not None and int(major[0]) >= 8, True, memory)
