"""One contender's training step. `run.py` starts this file once for each contender.

    python scripts/benchmarks/contender.py NAME SHAPE

It builds the step and prints "ready". For each line on standard input it times a slice of steps, and prints the
steps a second. PyTorch's Python needs only torch and NumPy.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

FEATURES = 8
SLICE_SECONDS = 0.7
EPOCH_STEPS = 1_280_000


class Shape(NamedTuple):
    cell: str
    layers: int
    hidden: int
    window: int
    batch: int
    words: int
    """0 for a series: eight features in, and one number out."""

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng, cells = np.random.default_rng(0), (self.window, self.batch)
        if self.words:
            return rng.integers(0, self.words, cells), rng.integers(0, self.words, cells)
        return rng.standard_normal((*cells, FEATURES), np.float32), rng.standard_normal((*cells, 1), np.float32)

    def operations(self) -> float:
        """The floating-point operations of a step's matrix products: one forward and two backward for each."""
        width = (3 if self.cell == "gru" else 4) * self.hidden
        inputs = (self.hidden if self.words else FEATURES) + (self.layers - 1) * self.hidden
        weights = (inputs + self.layers * self.hidden) * width + self.hidden * (self.words or 1)
        return 6.0 * weights * self.window * self.batch


SHAPES = {
    "small": Shape("lstm", 2, 200, 20, 20, 10_000),
    "small_gru": Shape("gru", 2, 200, 20, 20, 10_000),
    "medium": Shape("lstm", 2, 650, 35, 20, 10_000),
    "series_lstm": Shape("lstm", 1, 128, 100, 32, 0),
    "series_gru": Shape("gru", 1, 128, 100, 32, 0),
    "tiny": Shape("lstm", 1, 64, 32, 32, 0),
    "deep": Shape("lstm", 2, 256, 32, 32, 0),
    **{cell: Shape(cell, 1, 128, 100, 32, 0) for cell in ("layer_norm_lstm", "mogrifier", "slstm")},
}


def seqexp_model(shape: Shape, variant: str = "") -> Any:
    from seqexp.data.encoding import Encoding
    from seqexp.data.scaling import Scale
    from seqexp.data.vocabulary import Vocabulary
    from seqexp.nn import cells
    from seqexp.nn.architecture import Architecture
    from seqexp.nn.model import Model
    from seqexp.nn.settings import ModelSettings

    if shape.words:
        encoding = Encoding(
            task="next_token", predicts="tokens", vocabulary=Vocabulary(tuple(map(str, range(shape.words))), "word")
        )
    else:
        scales = {"input_scale": Scale.identity(FEATURES), "target_scale": Scale.identity(1)}
        encoding = Encoding(
            predicts="numbers", task="regression", features=tuple(map(str, range(FEATURES))), targets=("y",), **scales
        )
    names = {"lstm": "LSTM", "gru": "DynamicGRUV2Cell", "layer_norm_lstm": "LayerNormLSTM", "slstm": "SLSTM"}
    kind = {"gru": cells.GRU, "own": own_cell()}.get(variant) or getattr(cells, names.get(shape.cell, "Mogrifier"))
    return Model(Architecture(ModelSettings(hidden=shape.hidden, layers=shape.layers), kind, encoding))


def seqexp_step(shape: Shape, variant: str, make_step: Callable[..., Any] | None = None) -> Callable[[], Any]:
    """The trainer's own step. `variant` is `bfloat16`, `xla`, or another cell: `gru`, or `own` from the docs."""
    from seqexp.data.window import Batch, Window
    from seqexp.training.optim import SGD
    from seqexp.training.step import TrainStep

    inputs, targets = (array.astype(np.int32) if shape.words else array for array in shape.data())
    model = seqexp_model(shape, variant)
    precision, scan = "bfloat16" if variant == "bfloat16" else "float32", "xla" if variant == "xla" else "auto"
    train = (make_step or TrainStep)(model, SGD(lr=0.01), precision=precision, scan=scan)
    yes = np.ones((shape.window, shape.batch), bool)
    batch = Batch(Window(inputs, targets, yes, yes, ~yes, ~yes, yes * 0, yes * 0), ~yes)
    state, steps = model.initial_state(shape.batch), count()

    def step() -> None:
        nonlocal state
        state = train(batch, state, next(steps), 0.01).state

    return step


def own_cell() -> type:
    """A GRU as a user might write it, with no thought of speed."""
    from seqexp.backend.runtime import tf
    from seqexp.nn import Cell, Product, State, Step, Weight

    class Own(Cell):
        def weights(self, inputs: int) -> dict[str, Weight]:
            width = 3 * self.size
            shapes = {"weight_input": (inputs, width), "bias_input": (width,), "recurrent": (self.size, width)}
            return {name: Weight(shape) for name, shape in shapes.items()}

        def step(self, projected: Any, state: State, product: Product) -> Step:
            x, h = tf.split(projected, 3, axis=-1), tf.split(product("recurrent", state[0]), 3, axis=-1)
            keep = tf.sigmoid(x[0] + h[0])
            hidden = keep * state[0] + (1 - keep) * tf.tanh(x[2] + tf.sigmoid(x[1] + h[1]) * h[2])
            return Step(hidden, (hidden,), {})

    return Own


def torch_step(shape: Shape, variant: str) -> Callable[[], Any]:
    import torch
    from torch import nn
    from torch_cells import CELLS

    embed = nn.Embedding(shape.words, shape.hidden) if shape.words else nn.Identity()
    layers = CELLS[shape.cell](shape.hidden if shape.words else FEATURES, shape.hidden, shape.layers)
    head = nn.Linear(shape.hidden, shape.words or 1)
    weights = list(nn.ModuleList([embed, layers, head]).parameters())
    criterion = nn.CrossEntropyLoss() if shape.words else nn.MSELoss()
    optimizer = torch.optim.SGD(weights, lr=0.01)
    inputs, targets = map(torch.from_numpy, shape.data())
    state = None

    def step() -> float:
        nonlocal state
        with torch.autocast("cpu", torch.bfloat16, enabled=variant == "bfloat16"):
            hidden, state = layers(embed(inputs), state)
            loss = criterion(head(hidden).flatten(0, 1), targets.flatten(0, 1))
        state = tuple(part.detach() for part in state) if isinstance(state, tuple) else state.detach()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 5.0)
        optimizer.step()
        return loss.item()

    return step


def keras_step(shape: Shape, variant: str) -> Callable[[], Any]:
    import keras

    inputs, targets = (array.swapaxes(0, 1) for array in shape.data())
    model = keras.Sequential([keras.Input(batch_shape=inputs.shape, dtype=inputs.dtype.name)])
    if shape.words:
        model.add(keras.layers.Embedding(shape.words, shape.hidden))
    for _ in range(shape.layers):
        kind = keras.layers.LSTM if shape.cell == "lstm" else keras.layers.GRU
        model.add(kind(shape.hidden, return_sequences=True, stateful=True))
    model.add(keras.layers.Dense(shape.words or 1))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if shape.words else "mse"
    model.compile(keras.optimizers.SGD(0.01, global_clipnorm=5.0), loss)
    return lambda: model.train_on_batch(inputs, targets)


def product_step(shape: Shape, variant: str) -> Callable[[], Any]:
    """One square product with as many operations as a step: what the machine could do at best."""
    from seqexp.backend.runtime import tf

    square = tf.ones((round((shape.operations() / 2) ** (1 / 3)),) * 2)
    return lambda: tf.matmul(square, square)


def stream_step(shape: Shape, variant: str) -> Callable[[], Any]:
    """One row into a stream of the folder's last run."""
    import seqexp

    model = seqexp.load("last")
    stream, row = model.stream(), np.ones((1, len(model.features)))
    return lambda: stream.feed(row)


def generate_step(shape: Shape, variant: str) -> Callable[[], Any]:
    """A hundred tokens from the folder's last run."""
    import seqexp

    model = seqexp.load("last")
    return lambda: model.generate("the company said", length=100)


def command(shape: Shape, folder: str) -> None:
    """`python -m seqexp.train` on a file of this shape, with its logging and checkpoints. It waits between slices."""
    from seqexp import train
    from seqexp.training.step import TrainStep

    os.chdir(folder)
    sizes = 4 * shape.batch, EPOCH_STEPS // (4 * shape.batch), FEATURES + 1
    np.save("series.npy", np.random.default_rng(0).standard_normal(sizes, np.float32))
    keys = f"data=npy data.train=series.npy data.target={FEATURES} data.valid_share=0 data.test_share=0"
    keys += f" task=regression trainer.epochs=1000 optim=sgd optim.lr=0.01 model.layers={shape.layers}"
    keys += f" cell={shape.cell.replace('gru', 'dynamic_gru_v2')} model.hidden={shape.hidden}"
    keys += f" batching.size={shape.batch} batching.window={shape.window}"
    turns, step, sys.stdout = slices(101), TrainStep.__call__, sys.stderr  # the first curves, at step 100, compile

    def in_turn(*given: Any) -> Any:
        if not next(turns, False):
            os._exit(0)
        return step(*given)

    TrainStep.__call__ = in_turn
    train.main(keys.split())


def main() -> None:
    (name, _, variant), shape = sys.argv[1].partition(":"), SHAPES[sys.argv[2]]
    if len(sys.argv) > 3:
        shape = shape._replace(window=int(sys.argv[3]))
    if name == "command":
        return command(shape, variant)
    makers = (seqexp_step, torch_step, keras_step, product_step, stream_step, generate_step)
    time_on_request({maker.__name__: maker for maker in makers}[f"{name}_step"](shape, variant))


def time_on_request(step: Callable[[], Any]) -> None:
    for _ in slices(3):
        step()


def slices(warm_up: int, clock: Callable[[], float] = time.perf_counter) -> Iterator[bool]:
    """Yields before each step that is to be taken."""
    yield from [True] * warm_up
    print("ready", file=sys.__stdout__, flush=True)
    for _ in sys.stdin:
        start, steps = clock(), 0
        while clock() - start < SLICE_SECONDS or steps < 2:
            yield True
            steps += 1
        print(steps / (clock() - start), file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    main()
