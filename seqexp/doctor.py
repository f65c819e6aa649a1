"""Check seqexp's arithmetic on the device that training would use, and time it.

    python -m seqexp.doctor
    python -m seqexp.doctor cells=[slstm,lru] seconds=10

It needs no data, and logs no run. The exit status is 1 if a check fails.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from seqexp.backend import device
from seqexp.backend.process import thread_count
from seqexp.backend.runtime import tf
from seqexp.base.bounds import Positive
from seqexp.base.machine import cpu_model
from seqexp.base.messages import log
from seqexp.cli.command import run_command
from seqexp.config.components import component_class, typed
from seqexp.config.defaults import option_values, options
from seqexp.config.invocation import Invocation
from seqexp.data.encoding import Encoding
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.window import Batch, Window
from seqexp.errors import RunError, UserError
from seqexp.nn.architecture import Architecture
from seqexp.nn.cell import Cell
from seqexp.nn.cells import LSTM
from seqexp.nn.model import Model
from seqexp.nn.passes import Pass, Steps
from seqexp.nn.settings import ModelSettings
from seqexp.testing import check_cell
from seqexp.training.optim import SGD, AdamW
from seqexp.training.step import TrainStep

TIMED_WORDS, TIMED_HIDDEN, TIMED_STEPS, TIMED_LANES = 10_000, 200, 20, 20
"""With two LSTM layers, the tutorial's small model."""


@dataclass(frozen=True)
class Checkup:
    """The keys of `doctor`.

    Args:
        cells: The cells to test with `check_cell`.
        seconds: How long to time each precision.
    """

    cells: list[str] = field(default_factory=list)
    seconds: Positive = 3


def doctor(invocation: Invocation) -> None:
    """Run every check, then the benchmark, and write what they found."""
    keys = typed(Checkup, {key: invocation.values[key] for key in ("cells", "seconds")})
    cells = {f"cell={name} passes check_cell": partial(check_cell, _cell(name)) for name in keys.cells}
    found = device.current()
    precisions = ["float32", "bfloat16"] if found.has_bfloat16 else ["float32"]
    checks: dict[str, Callable[[], None]] = {"float32 products equal NumPy's": _check_products, **cells}
    for precision in precisions:
        checks[f"a step in {precision} has the CPU's plain gradient"] = partial(_check_gradient, precision)
    checks["training repeats bit for bit"] = _check_repeating
    log.info(f"TensorFlow {tf.__version__} on {_described(found)}")
    failures = {name: _failure(name, check) for name, check in checks.items()}
    failed = sum(problem is not None for problem in failures.values())
    speeds = {} if failed else {precision: _speed(precision, keys.seconds) for precision in precisions}
    invocation.write_result({"device": found.name, "failures": failures, "words_per_second": speeds})
    if failed:
        raise RunError(f"{failed} of {len(checks)} checks failed, so results on this device cannot be trusted.")
    log.info("All is well.")


def _described(found: device.Device) -> str:
    if found.is_gpu:
        return f"{found.name}, with {(found.memory or 0) / 1e9:.1f} GB."
    return f'{cpu_model()}, threads: {thread_count()}. To use an NVIDIA GPU, install the extra "gpu".'


def _cell(name: str) -> type[Cell]:
    if name not in options("cell"):
        raise UserError(f"cells: there is no {name}. Choose from {', '.join(options('cell'))}.")
    return component_class(Cell, option_values("cell", name), "cell", import_module)  # type: ignore[type-abstract]


def _failure(name: str, check: Callable[[], None]) -> str | None:
    try:
        check()
    except Exception as error:  # a missing kernel or library is as much a finding as a wrong number
        problem = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
        log.info(f"FAILED  {name}\n        {problem}")
        return problem
    log.info(f"ok      {name}")
    return None


def _check_products() -> None:
    """TF32 keeps 10 bits, and would be off by about 3e-4."""
    _language_model(2, 2)  # which sets TensorFlow up as any model does
    left, right = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    for multiply in (tf.matmul, tf.function(tf.matmul, jit_compile=True, autograph=False)):
        _near(multiply(tf.constant(left), tf.constant(right)), left.astype(np.float64) @ right, 1e-5, "the product")


def _check_gradient(precision: str) -> None:
    batch = _batch(50, 6, 4)
    with tf.device("CPU:0"), tf.GradientTape() as tape:
        plain = _language_model(50, 16)
        steps = Steps(*map(tf.constant, (batch.window.inputs, batch.window.valid, batch.resets)))
        unrolled = plain.unroll(plain.begin(Pass, steps, plain.initial_state(4)))
        loss = plain.sums(unrolled, tf.constant(batch.window.targets), tf.constant(batch.window.scored))["loss"] / 4
    with tf.device("CPU:0"):
        expected = {name: tf.convert_to_tensor(d) for name, d in tape.gradient(loss, plain.weights).items()}
    model = _language_model(50, 16)
    before = model.get_weights()
    TrainStep(model, SGD(lr=1, clip=None), precision=precision)(batch, model.initial_state(4), 0, 1.0)
    for name, after in model.get_weights().items():
        _near(before[name] - after, expected[name].numpy(), 1e-3 if precision == "float32" else 5e-2, name)


def _check_repeating() -> None:
    """With dropout, a sampled softmax and Adam, and with many repeats of each word, whose gradients are summed."""
    model, batch = _language_model(50, 16, dropout=0.2, sampled_words=20), _batch(50, 6, 4)
    step = TrainStep(model, AdamW(lr=0.01))
    ends = []
    weights, slots = model.get_weights(), step.get_slots()
    for _ in range(2):
        model.set_weights(weights)
        step.set_slots(slots)
        state = model.initial_state(4)
        for number in range(20):
            state = step(batch, state, number, 0.01).state
        ends.append(model.get_weights())
    if other := [name for name in weights if not np.array_equal(ends[0][name], ends[1][name])]:
        raise AssertionError(f"two runs differ in {', '.join(other)}")


def _speed(precision: str, seconds: float) -> float:
    model, batch = _language_model(TIMED_WORDS, TIMED_HIDDEN), _batch(TIMED_WORDS, TIMED_STEPS, TIMED_LANES)
    step = TrainStep(model, SGD(lr=0.1), precision=precision)
    state = step(batch, model.initial_state(TIMED_LANES), 0, 0.1).state  # it compiles
    began, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - began < seconds:
        steps += 1
        state = step(batch, state, steps, 0.1).state
    speed = steps * TIMED_STEPS * TIMED_LANES / (time.perf_counter() - began)
    log.info(f"{speed:,.0f} words/s in {precision}: two LSTM layers of {TIMED_HIDDEN}, and {TIMED_WORDS:,} words")
    return speed


def _language_model(words: int, hidden: int, **settings: Any) -> Model:
    encoding = Encoding(
        task="next_token", predicts="tokens", vocabulary=Vocabulary(tuple(map(str, range(words))), "word")
    )
    return Model(Architecture(ModelSettings(hidden=hidden, layers=2, **settings), LSTM, encoding))


def _batch(words: int, steps: int, lanes: int) -> Batch:
    """Random words. The last lane ends in padding."""
    inputs, targets = np.random.default_rng(0).integers(words, size=(2, steps, lanes), dtype=np.int32)
    position, lane = np.indices((steps, lanes))
    valid = (position < steps - 1) | (lane < lanes - 1)
    return Batch(Window(inputs, targets, valid, valid, position == 0, position < 0, lane, position), position == 0)


def _near(actual: Any, expected: np.ndarray, tolerance: float, what: str) -> None:
    error = np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)
    if not error <= tolerance:  # NaN fails too
        raise AssertionError(f"{what} is off by {error:.1e} of its size, and may be by {tolerance:.0e}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `doctor` command."""
    run_command("doctor", doctor, __doc__, arguments, keys=Checkup)


if __name__ == "__main__":
    main()
