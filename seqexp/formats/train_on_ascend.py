"""Go on training the exported model by truncated BPTT, through the Ascend NPU's DynamicGRUV2.

    python train_on_ascend.py            the real operator: needs an NPU, and npu_bridge or npu_device
    python train_on_ascend.py --plain    the plain equations: needs only TensorFlow 1.15 or later

It takes one step on each window of windows.npy, and writes trained.npz, which seqexp reads with init_from=. Its first
losses are compared with seqexp's own. The operator path has not run on an NPU: it is written from the vendor's
documents and source. Exit status: 0 within the tolerance, 1 beyond it or after divergence, 2 if it cannot start.
"""

# This file needs only those beside it, and is valid Python 3.7.
from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import run_on_ascend as ascend
from tensorflow.compat import v2 as tf

FOLDER = Path(__file__).resolve().parent
LINE_STEPS, SAVE_STEPS = 100, 1000
DRAWS = 1 << 16
"""A step's dropout masks have seeds of their own, as in seqexp."""


def beginnings(window: Any) -> np.ndarray:
    """[T,B]: the steps that begin a piece: each lane's first real one, and each after a reset."""
    return window["valid"] & (window["resets"] | (window["valid"].cumsum(0) == 1))


def in_pieces(window: Any, rows: int) -> dict[str, np.ndarray]:
    """The operator cannot reset in mid-window, so each piece of a lane gets one of its `rows`. These are the indices.

    A row runs on past its piece's end. Nothing reads those steps, so they have no gradient.
    """
    steps, lanes = window["valid"].shape
    lane, step = np.nonzero(window["valid"].T)
    begins = beginnings(window)[step, lane]
    row, first = begins.cumsum() - 1, np.flatnonzero(begins)
    position = np.arange(len(row)) - first[row]
    to_rows_TR, to_lanes_TB = np.zeros((steps, rows), np.int32), np.zeros((steps, lanes), np.int32)
    to_rows_TR[position, row], to_lanes_TB[step, lane] = step * lanes + lane, position * rows + row
    first_state_R = np.full(rows, lanes, np.int32)  # the initial state lies behind the lanes' own
    first_state_R[: len(first)] = np.where(window["resets"][step, lane], lanes, lane)[first]
    last_state_B = steps * rows + np.arange(lanes, dtype=np.int32)  # a lane that is all padding keeps its state
    last_state_B[lane] = to_lanes_TB[step, lane]
    return {"to_rows": to_rows_TR, "to_lanes": to_lanes_TB, "first_state": first_state_R, "last_state": last_state_B}


def arrays_of(window: Any, step: int, rows: int, settings: Any) -> dict[str, np.ndarray]:
    """All that a step is given. A mask becomes each target's weight in the loss, and no NaN reaches the device."""
    valid, scored, targets = window["valid"], window["scored"], window["targets"]
    loss_weights = scored
    if settings["loss"] != "cross_entropy":
        present = scored[..., None] & ~np.isnan(targets)
        targets = np.where(present, targets, 0)
        loss_weights = present / np.maximum(present.sum(-1, keepdims=True), 1)
    training_weights = loss_weights
    if settings["class_weights"]:
        by_class = np.array(settings["class_weights"])
        of_targets = by_class[targets] if by_class.ndim == 1 else np.where(targets > 0.5, by_class[1], by_class[0])
        training_weights = loss_weights * of_targets
    numbers = {
        "loss_weights": loss_weights,
        "training_weights": training_weights,
        "valid": valid,
        "continues": valid[1:] & valid[:-1] & ~window["resets"][1:],
        "per_lane": valid.shape[1] / max(scored.sum(), 1) if settings["optim"]["normalize"] == "targets" else 1,
    }
    given = {"inputs": window["inputs"], "targets": targets, "seed": np.array([settings["seed"], step * DRAWS])}
    given.update({key: np.asarray(value, np.float32) for key, value in numbers.items()})
    return {**given, **in_pieces(window, rows)}


class Trainer:
    """The weights, the optimizer's slots and the lanes' state, which all stay on the device in float32."""

    def __init__(self, exported: Any, settings: Any, lanes: int, operator: Any, dtype: str) -> None:
        self.settings, self.operator, self.dtype = settings, operator, dtype
        self.gate_order = str(exported["gate_order"])
        self.draws = 0
        self.weights = {name: tf.Variable(array) for name, array in exported.items() if name != "gate_order"}
        self.learned = [name for name in self.weights if name != "initial_state" or settings["learned_initial"]]
        self.slots = {
            name: [tf.Variable(np.zeros_like(exported[name])) for _ in range(2)]
            for name in self.learned
            if settings["optimizer"] == "adamw"
        }
        self.state = tf.Variable(exported["initial_state"].repeat(lanes, axis=1))

    def learn(self, learning_rate: Any, bias_correction: Any, **given: Any) -> Any:
        """One update. Returns the summed loss and the gradient's norm."""
        weights, optim = self.read(), self.settings["optim"]
        loss, objective, state = self._unroll(weights, given)
        # Dividing by the targets comes afterwards, or the layers' gradients would underflow in float16.
        found = tf.gradients(objective / int(state.shape[1]), [weights[name] for name in self.learned])
        gradients = [tf.convert_to_tensor(gradient) * given["per_lane"] for gradient in found]
        norm = tf.linalg.global_norm(gradients)
        scale = optim["clip"] / tf.maximum(norm, optim["clip"]) if optim["clip"] else 1.0
        with tf.control_dependencies([loss, norm, state]):
            changes = [self.state.assign(state)]
            for name, gradient in zip(self.learned, gradients):
                direction = gradient * scale
                if name in self.slots:
                    mean, square = self.slots[name]
                    mean = mean.assign(optim["beta1"] * mean + (1 - optim["beta1"]) * direction)
                    square = square.assign(optim["beta2"] * square + (1 - optim["beta2"]) * direction * direction)
                    direction = mean * bias_correction[0] / (tf.sqrt(square * bias_correction[1]) + optim["epsilon"])
                kept = 1 - learning_rate * optim["weight_decay"] if len(gradient.shape) == 2 else 1.0
                changes.append(self.weights[name].assign(weights[name] * kept - learning_rate * direction))
        with tf.control_dependencies(changes):
            return tf.identity(loss), tf.identity(norm)

    def advance(self, **given: Any) -> Any:
        """A window with no target only moves the state."""
        return tf.identity(self.state.assign(self._unroll(self.read(), given)[2]))

    def read(self) -> Any:
        """The weights as they are now."""
        return {name: weight.read_value() for name, weight in self.weights.items()}

    def _unroll(self, weights: Any, given: Any) -> Any:
        """The summed loss; the same with class weights and penalties, as it is trained; and the state afterwards."""
        model = self.settings["model"]
        hidden, states = given["inputs"], []
        self.draws = 0
        if "embedding" in weights:
            kept = self._mask([weights["embedding"].shape[0], 1], model["embedding_dropout"], given)
            hidden = self._drop(tf.gather(weights["embedding"], hidden) * tf.gather(kept, hidden), given)
        for layer, state_BH in enumerate(tf.unstack(self.state.read_value())):
            outputs_TBH, state_BH = self._scan(weights, layer, hidden, state_BH, given)
            hidden = self._drop(outputs_TBH, given)
            states.append(state_BH)
        penalty = 0.0
        if model["activation_penalty"]:
            penalty += model["activation_penalty"] * squares(hidden, given["valid"])
        if model["slowness_penalty"]:
            penalty += model["slowness_penalty"] * squares(outputs_TBH[1:] - outputs_TBH[:-1], given["continues"])
        head = weights["head/weight" if "head/weight" in weights else "embedding"]
        outputs_NK = tf.matmul(flat(hidden), head, transpose_b=True) + weights["head/bias"]
        losses = losses_of(self.settings["loss"], outputs_NK, flat(given["targets"]))
        loss, weighted = (tf.reduce_sum(losses * flat(given[name])) for name in ("loss_weights", "training_weights"))
        return loss, weighted + penalty, tf.stack(states)

    def _scan(self, weights: Any, layer: int, inputs_TBF: Any, state_BH: Any, given: Any) -> Any:
        arguments = {name: weights[f"layer{layer}/dynamicgruv2/{name}"] for name in ascend.NAMES}
        rate = self.settings["model"]["recurrent_dropout"]
        if rate:
            blocks = tf.split(self._mask(arguments["weight_hidden"].shape, rate, given), 3, axis=1)
            in_order = [blocks[self.settings["drawn_as"].index(gate)] for gate in self.gate_order]
            arguments["weight_hidden"] *= tf.concat(in_order, 1)
        arguments["x"] = tf.gather(flat(inputs_TBF), given["to_rows"])
        arguments["init_h"] = tf.gather(tf.concat([state_BH, weights["initial_state"][layer]], 0), given["first_state"])
        steps, rows = arguments["x"].shape.as_list()[:2]
        arguments = {name: tf.cast(tensor, self.dtype) for name, tensor in arguments.items()}
        y_TRH = self.operator(seq_length=tf.constant([steps] * rows), gate_order=self.gate_order, **arguments)
        y_NH = flat(tf.cast(y_TRH, tf.float32))
        return tf.gather(y_NH, given["to_lanes"]), tf.gather(tf.concat([y_NH, state_BH], 0), given["last_state"])

    def _drop(self, values_TBN: Any, given: Any) -> Any:
        model = self.settings["model"]
        shape = values_TBN.shape if model["dropout_mask"] == "step" else values_TBN.shape[1:]
        return values_TBN * self._mask(shape, model["dropout"], given) if model["dropout"] else values_TBN

    def _mask(self, shape: Any, rate: float, given: Any) -> Any:
        if not rate:
            return tf.ones(shape)
        seed = given["seed"] + np.array([0, self.draws])
        self.draws += 1
        return tf.cast(tf.random.stateless_uniform(shape, seed) >= rate, tf.float32) / (1 - rate)


def flat(values: Any) -> Any:
    """[T,B,...] as [N,...]."""
    return tf.reshape(values, [-1, *values.shape.as_list()[2:]])


def squares(values_TBH: Any, counted_TB: Any) -> Any:
    return tf.reduce_sum(tf.reduce_mean(tf.square(values_TBH), -1) * counted_TB)


def losses_of(kind: str, outputs_NK: Any, targets: Any) -> Any:
    """Each target's loss."""
    if kind == "cross_entropy":
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels=targets, logits=outputs_NK)
    if kind == "labels":
        return tf.nn.softplus(outputs_NK) - targets * outputs_NK
    errors = tf.abs(outputs_NK - targets)
    within = tf.minimum(errors, 1.0)
    return {"mse": tf.square(errors), "mae": errors, "huber": within * (errors - within / 2)}[kind]


def train(settings: Any, windows: np.ndarray, operator: Any, dtype: str) -> Any:
    """After each step, yields its mean loss (0 without a target), and a function that gives what `save` takes."""
    exported = ascend.load(FOLDER / "weights.npz")
    trainer = Trainer(exported, settings, windows["valid"].shape[2], operator, dtype)
    rows = max(beginnings(window).sum() for window in windows)  # one shape, for the device compiles each anew
    compiled = ascend.compiler(operator)
    learn, advance, read = compiled(trainer.learn), compiled(trainer.advance), compiled(trainer.read)
    betas = np.array([settings["optim"].get(beta, 0) for beta in ("beta1", "beta2")])
    updates = 0
    for step, window in enumerate(windows):
        given = arrays_of(window, step, rows, settings)
        loss, targets = 0.0, window["scored"].sum()
        if targets:
            updates += 1
            bias_correction = (1 / (1 - betas**updates)).astype(np.float32)
            loss, norm = learn(learning_rate=window["rate"], bias_correction=bias_correction, **given)
            if not np.isfinite(loss + norm):
                raise FloatingPointError(
                    f"Training diverged at step {step + 1}: the loss or its gradient is not finite"
                )
        else:
            advance(**given)
        yield float(loss / max(targets, 1)), lambda: {**exported, **read()}


def save(path: Path, weights: Any, settings: Any, losses: list[float]) -> None:
    """Laid out as weights.npz is, with what seqexp needs to take the whole model back. It is never half written."""
    about = json.dumps({key: settings[key] for key in ("encoding", "learned_initial")})
    unfinished = path.with_name(f".unfinished-{path.name}")
    with unfinished.open("wb") as file:
        np.savez(file, **weights, seqexp=np.array(about.encode()), losses=np.array(losses))
    unfinished.replace(path)


def follows(losses: list[float], expected: list[float], tolerance: float) -> bool:
    """Compare with seqexp's losses, each as a fraction of the expected one, or of 1 if that is larger."""
    difference = max(abs(got - loss) / max(loss, 1) for got, loss in zip(losses, expected))
    verdict = "within" if difference <= tolerance else "BEYOND"
    print(f"The first {len(losses)} losses differ from seqexp's by {difference:.2g}: {verdict} {tolerance:g}.")
    return difference <= tolerance


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=FOLDER / "trained.npz", help="a new file for the weights")
    options = ascend.parse(parser)
    if options.output.exists() or not options.output.parent.is_dir():
        parser.error(f"{options.output} exists already, or its folder does not. Name a new file with --output.")
    operator = ascend.chosen_operator(options, training=True)
    settings = json.loads((FOLDER / "training.json").read_text("utf-8"))
    windows = np.load(FOLDER / "windows.npy", mmap_mode="r", allow_pickle=False)
    losses: list[float] = []
    passed, saved = True, 0
    try:
        for loss, weights in train(settings, windows, operator, options.dtype):
            losses.append(loss)
            step = len(losses)
            if step == len(settings["losses"]):
                passed = follows(losses, settings["losses"], options.tolerance)
            if step % LINE_STEPS == 0 or step == len(windows):
                counts = windows["scored"][:step][-LINE_STEPS:].sum((1, 2))
                mean = counts @ losses[-LINE_STEPS:] / max(counts.sum(), 1)
                print(f"Step {step} of {len(windows)}: loss {mean:.4f}", flush=True)
            if step % SAVE_STEPS == 0 or step in (1, len(windows)):  # the first shows that the file can be written
                save(options.output, weights(), settings, losses)
                saved = step
    except FloatingPointError as error:
        print(f"{error}. Try --dtype float32, or export a run with a lower optim.lr.", file=sys.stderr)
        passed = False
    finally:
        if saved:
            print(f"{options.output} holds the weights after step {saved}. Give it to seqexp as init_from=.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
