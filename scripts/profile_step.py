"""Where a training step's time goes, on one thread, so that no two operations overlap.

    python scripts/profile_step.py small series_lstm

It prints each kind of work's share of the step, as TensorFlow's profiler sees it.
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

from benchmark_worker import SHAPES, seqexp_step

from seqexp.nn.runtime import tf

STEPS = 20
KINDS = {
    "native scan": r".*SeqexpNativeScan\d+$",
    "large products": r".*MatMul$",
    "products in the loops": r"(ynn_fusion|dot)[.\d]*$",
    "softmax": r".*Softmax$",
    "gates": r"(?!ynn)[\w-]+_fusion[.\d]*$|(concat|copy|wrapped)[\w.]*$",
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
    seconds["the rest"] = total - seconds.total()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    for name in parser.parse_args().shapes:
        step = seqexp_step(SHAPES[name], "")
        step()
        seconds = seconds_by_kind(step)
        print(f"{name}: " + ", ".join(f"{kind} {seconds[kind] / seconds.total():.0%}" for kind in (*KINDS, "the rest")))


if __name__ == "__main__":
    main()
