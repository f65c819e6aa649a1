"""Where a training step's time goes, on one thread, so that no two operations overlap.

    python scripts/benchmarks/profile_step.py small series_lstm

It prints each kind of work's fraction of the step, as TensorFlow's profiler sees it, and the rate of all its products.
"""

from __future__ import annotations

import argparse
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contender import SHAPES, seqexp_step
from race import heading, row

from seqexp.backend.runtime import tf

STEPS = 20
KINDS = {
    "Native loops": r".*SeqexpNativeScan\d+$",
    "TensorFlow's products": r".*MatMul$",
    "Softmax": r".*Softmax$",
    "Clipping and update": r".*:(L2Loss|ResourceApply\w+|ResourceScatterSub)$",
}


def seconds_by_kind(step: Callable[[], Any]) -> Counter[str]:
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            began = time.perf_counter()
            for _ in range(STEPS):
                step()
            total = time.perf_counter() - began
        space = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    seconds: Counter[str] = Counter()
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            name = plane.event_metadata[event.metadata_id].name
            if kind := next((kind for kind, pattern in KINDS.items() if re.match(pattern, name)), None):
                seconds[kind] += event.duration_ps / 1e12
    seconds["The rest"] = total - seconds.total()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    shapes, kinds = parser.parse_args().shapes, [*KINDS, "The rest"]
    heading("Shape", *kinds, "GFLOP/s")
    for name in shapes:
        step = seqexp_step(SHAPES[name], "")
        step()
        seconds = seconds_by_kind(step)
        rate = STEPS * SHAPES[name].operations() / seconds.total() / 1e9
        row(f"`{name}`", *(f"{seconds[kind] / seconds.total():.0%}" for kind in kinds), f"{rate:.0f}")


if __name__ == "__main__":
    main()
