"""What each unit does over all steps: how often its gates saturate, whether it is dead, and how long it remembers."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from pandas import DataFrame, concat

from seqexp.backend.runtime import tf
from seqexp.inference.activations import Activations
from seqexp.nn.capture import units_name
from seqexp.nn.cell import Product
from seqexp.nn.model import Model
from seqexp.nn.passes import BACKWARD
from seqexp.training.metrics import Metrics

DEAD = 1e-3
"""A unit is dead if the standard deviation of its state over all steps is below this."""
MAX_MEMORY = 1e6
SATURATED = {(0, 1): (0.1, 0.9), (-1, 1): (-0.9, 0.9)}


def gate_ranges(model: Model) -> dict[str, tuple[int, int]]:
    """The gates that stay within (0, 1) or (-1, 1). A cell does not declare that, so it is fed huge numbers."""
    rng = np.random.default_rng(0)
    seen: dict[str, list[np.ndarray]] = defaultdict(list)

    def huge(*shape: int) -> Any:
        return tf.constant(rng.normal(0, 1e3, (32, *shape)), tf.float32)

    for layer, (cell, weights, _) in model.recurrences.items():
        product = Product(weights)
        inputs_BF = huge(model.architecture.blocks[layer.removesuffix(BACKWARD)].cell_inputs)
        projected_BG = cell.project(cell.expand(inputs_BF, product), product)
        gates = cell.step(projected_BG, tuple(huge(*shape) for shape in cell.state_shapes.values()), product).gates
        for name in cell.gate_names:
            seen[name].append(np.ravel(gates[name]))
    values = {name: np.concatenate(parts) for name, parts in seen.items()}
    return {name: (0 if own.min() >= 0 else -1, 1) for name, own in values.items() if np.abs(own).max() <= 1 + 1e-5}


def by_unit(values: np.ndarray, size: int) -> np.ndarray:
    """With a number for each of `size` units on the last axis: each unit gets that of its head."""
    width = values.shape[-1]
    return values if width == size else values[..., np.arange(size) * width // size]


class Units:
    """Sums over the steps, for each layer and unit."""

    def __init__(self, model: Model) -> None:
        self.cells = model.cells
        self.ranges = gate_ranges(model)
        self.steps = 0
        self.sums: dict[tuple[str, str], Any] = defaultdict(float)

    def add(self, seen: Activations) -> None:
        """Add one window to the sums."""
        self.steps += int(seen.own.sum())
        for layer, cell in self.cells.items():
            hidden_NH = seen.gates[f"{layer}/{units_name(cell)}"][seen.own].astype(np.float64)
            terms = {"hidden": hidden_NH, "square": hidden_NH**2}
            for gate in (gate for gate in cell.gate_names if gate in self.ranges):
                gate_NH = seen.gates[f"{layer}/{gate}"][seen.own]
                low, high = SATURATED[self.ranges[gate]]
                terms |= {f"{gate}_low": gate_NH < low, f"{gate}_high": gate_NH > high}
            if cell.keep_gate:
                terms["decay"] = -np.log(np.clip(seen.gates[f"{layer}/{cell.keep_gate}"][seen.own], 1e-30, 1))
            for name, term_NH in terms.items():
                self.sums[layer, name] += by_unit(term_NH.sum(axis=0, dtype=np.float64), cell.size)

    def table(self) -> DataFrame:
        """A row for each unit. `remembers` is the steps after which, at its mean decay, 1/e of its state is left."""
        frames = []
        numbered = all(layer.removeprefix("layer").isdecimal() for layer in self.cells)
        for layer, cell in self.cells.items():
            suffix = layer.removeprefix("layer")
            index = int(suffix) if numbered else suffix
            means = {name: sums / max(self.steps, 1) for (owner, name), sums in self.sums.items() if owner == layer}
            std = np.sqrt(np.maximum(means.pop("square") - means.pop("hidden") ** 2, 0))
            row = {"layer": index, "unit": np.arange(cell.size), "dead": std < DEAD, "deviation": std}
            if cell.keep_gate:
                row["remembers"] = 1 / np.maximum(means.pop("decay"), 1 / MAX_MEMORY)
            frames.append(DataFrame(row | means))
        return concat(frames, ignore_index=True)


def unit_metrics(units: DataFrame, window: int) -> Metrics:
    """Each layer's dead units, and how long the others remember."""
    metrics: Metrics = {}
    for layer, rows in units.groupby("layer"):
        prefix = f"units/layer{layer}"
        metrics[f"{prefix}/dead"] = float(rows["dead"].sum())
        steps = rows["remembers"][~rows["dead"]].dropna() if "remembers" in rows else None
        if steps is not None and len(steps):
            metrics[f"{prefix}/remembers_median"] = float(steps.median())
            metrics[f"{prefix}/remembers_max"] = float(steps.max())
            metrics[f"{prefix}/beyond_window"] = float((steps > window).sum())
    return metrics


def unit_notes(units: DataFrame, window: int, longest_sequence: int) -> list[str]:
    """Dead units, and how the memory of the others compares with the training window."""
    living = units[~units["dead"]]
    dead = len(units) - len(living)
    notes = [f"{dead:,} of {len(units):,} units are dead: their state never changes."] if dead else []
    if "remembers" not in units:
        return [*notes, "The cell declares no keep_gate, so its units' memory timescales are unknown."]
    steps = living["remembers"].dropna()  # a layer may have no keep_gate
    if steps.empty:
        return notes
    if longest_sequence <= window:
        verdict = f"Each of these sequences fits in the training window of {window} steps."
    elif beyond := int((steps > window).sum()):
        verdict = f"{beyond:,} of {len(steps):,} units exceed the training window of {window} steps."
    else:
        verdict = f"No unit exceeds the training window of {window} steps."
    memory = f"The median memory timescale is {steps.median():,.1f} steps, and the longest is {steps.max():,.1f}."
    return [*notes, f"{memory} {verdict}"]
