"""Derive the step that goes backward, by reverse-mode differentiation of the expressions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

from seqexp.nn.scan.native.expressions import Buffer, Multiplication, Node, Row, Store, apply, placed, where
from seqexp.nn.scan.native.tracing import TracedStep

RULES: dict[str, Callable[..., tuple[Node | None, ...]]] = {
    "add": lambda d, result, x, y: (d, d),
    "subtract": lambda d, result, x, y: (d, -d),
    "multiply": lambda d, result, x, y: (d * y, d * x),
    "divide": lambda d, result, x, y: (d / y, -(d / y) * result),
    "sigmoid": lambda d, result, x: (d * result * (1.0 - result),),
    "tanh": lambda d, result, x: (d * (1.0 - result * result),),
    "exp": lambda d, result, x: (d * result,),
    "log": lambda d, result, x: (d / x,),
    "softplus": lambda d, result, x: (d * apply("sigmoid", x),),
    "sqrt": lambda d, result, x: (d * 0.5 / result,),
    "where": lambda d, result, condition, yes, no: (None, where(condition, d, 0.0), where(condition, 0.0, d)),
    "spread": lambda d, result, x: (d.program.total(d),),
    "stop": lambda d, result, x: (None,),
    **dict.fromkeys(("less", "at_most", "equal"), lambda d, result, x, y: (None, None)),
}
"""From a node's gradient, the node and its arguments, to the gradient of each argument."""


class Outer(NamedTuple):
    """A term of a matrix's gradient: `left`, transposed, times `right`, over all steps and lanes."""

    left: Buffer
    right: Buffer


class BackwardStep:
    """From the gradients of a step's output and next state, to those of its inputs, its state and its weights."""

    def __init__(self, step: TracedStep) -> None:
        self._program = program = step.program
        self.d_outputs = Buffer(step.outputs.width, "window", is_tensor=True)
        self.d_after = [Buffer(part.width) for part in step.after]
        self.d_before = [Buffer(part.width) for part in step.before]
        self.d_vectors: dict[Buffer, Buffer] = {}
        """Each lane's sum over the steps."""
        self.d_matrices: dict[Buffer, list[Outer]] = {}
        self._of_nodes: dict[Node, Node] = {}
        self._of_buffers: dict[Buffer, list[tuple[int, Node]]] = defaultdict(list)

        tape, forward = list(program.tape), len(program.instructions)
        self._give_row(step.output, where(program.load(step.valid), program.load(self.d_outputs), 0.0))
        for row, d_part in zip(step.held, self.d_after, strict=True):
            self._give_row(row, program.load(d_part))
        for entry in reversed(tape):
            self._pass_through(entry)
        for buffer, d_buffer in zip(step.before, self.d_before, strict=True):
            program.store(self._gathered(buffer), d_buffer)
        self.d_inputs = program.holding(self._gathered(step.inputs))
        """Of projected inputs, it is often the gradient of a product's result too."""
        self.d_inputs.rows = "window"
        for vector in (*step.initial, *step.shared.values()):
            if vector in self._of_buffers:
                self.d_vectors[vector] = Buffer(vector.width, is_tensor=True)
                program.store(self._gathered(vector), self.d_vectors[vector], "add")
        program.instructions, self.instructions = program.instructions[:forward], program.instructions[forward:]

    def _pass_through(self, entry: Node | Store | Multiplication) -> None:
        program = self._program
        if isinstance(entry, Store):
            if entry.buffer in self._of_buffers:
                self._give(entry.node, program.spread(self._gathered(entry.buffer)[0], entry.node.width))
        elif isinstance(entry, Multiplication):
            if entry.result in self._of_buffers:
                back = program.multiply(self._gathered(entry.result), entry.matrix, transposed=True)
                self._give_row(entry.row, program.load(back.result))
                self.d_matrices.setdefault(entry.matrix, []).append(Outer(entry.left, back.left))
        elif entry in self._of_nodes:
            d = self._of_nodes[entry]
            if entry.kind == "load":
                self._of_buffers[entry.detail[0]].append((entry.detail[1], d))
            else:
                for argument, term in zip(entry.arguments, RULES[entry.kind](d, entry, *entry.arguments), strict=True):
                    self._give(argument, term)

    def _give(self, node: Node, d: Node | None) -> None:
        if d is not None and node.kind != "constant":
            self._of_nodes[node] = self._of_nodes[node] + d if node in self._of_nodes else d

    def _give_row(self, row: Row, d: Node) -> None:
        for at, node in placed(row):
            self._give(node, self._program.cut(d, at, node.width))

    def _gathered(self, buffer: Buffer) -> Row:
        """A buffer's gradient, from those of its loads, which may overlap and leave gaps."""
        program = self._program
        pieces = self._of_buffers.get(buffer, [])
        edges = {0, buffer.width} | {edge for at, d in pieces for edge in (at, at + d.width)}
        row = []
        for start, end in pairwise(sorted(edges)):
            terms = [program.cut(d, start - at, end - start) for at, d in pieces if at <= start < at + d.width]
            row.append(reduce(add, terms) if terms else program.constant(0, end - start))
        return tuple(row)
