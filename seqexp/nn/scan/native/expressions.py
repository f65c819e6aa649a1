"""What a step computes in one lane: expressions that work unit by unit, between products and sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple


class Unsupported(Exception):
    """Why the native scan cannot serve."""


@dataclass(eq=False)
class Buffer:
    """Rows of float32: one for each step and lane, one for each lane, or `height` that all of them share."""

    width: int
    rows: Literal["window", "lanes", "shared"] = "lanes"
    height: int = 1
    is_tensor: bool = False
    """It goes into or comes out of the operation. Any other buffer is laid out by the kernel."""


@dataclass(eq=False)
class Node:
    """`width` numbers, each of which depends only on the same unit of the `arguments`. Truth is 1, and falsity 0.

    Three kinds differ: a `constant`, whose `detail` is its value; a `load`, whose `detail` is a buffer and a column;
    and a `spread`, which repeats its one argument of width 1.
    """

    program: Program
    kind: str
    width: int
    arguments: tuple[Node, ...] = ()
    detail: Any = None

    def __add__(self, other: Node | float) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("subtract", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return apply("multiply", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return apply("divide", self, other)

    def __neg__(self) -> Node:
        return self * -1.0


Row = tuple[Node, ...]
"""A [B,N] tensor, as nodes side by side. Splitting and joining rows therefore costs nothing at run time."""


class Store(NamedTuple):
    """Put a node at a column of a buffer, `add` it to what is there, or put the `sum` of its units."""

    node: Node
    buffer: Buffer
    column: int = 0
    mode: Literal["put", "add", "sum"] = "put"


class Multiplication(NamedTuple):
    """`result` = `left` @ `matrix`, where `left` holds `row`."""

    result: Buffer
    left: Buffer
    matrix: Buffer
    transposed: bool
    row: Row


class Program:
    """Makes nodes, each only once, and lists the instructions that have to be run for them."""

    def __init__(self) -> None:
        self.instructions: list[Store | Multiplication] = []
        self.tape: list[Node | Store | Multiplication] = []
        """All that a gradient passes through, each after what it reads."""
        self._made: dict[Any, Any] = {}

    def node(self, kind: str, width: int, arguments: Row = (), detail: Any = None) -> Node:
        key = (kind, width, arguments, detail)
        if key not in self._made:
            self._made[key] = Node(self, *key)
            self.tape.append(self._made[key])
        return self._made[key]

    def constant(self, value: float, width: int = 1) -> Node:
        return self.node("constant", width, detail=float(value))

    def load(self, buffer: Buffer) -> Node:
        return self.node("load", buffer.width, detail=(buffer, 0))

    def spread(self, node: Node, width: int) -> Node:
        if node.width == width:
            return node
        return self.constant(node.detail, width) if node.kind == "constant" else self.node("spread", width, (node,))

    def cut(self, node: Node, start: int, width: int) -> Node:
        """Some units of a node: the same expression, of fewer columns."""
        if width == node.width:
            return node
        if node.kind == "spread":
            return self.spread(node.arguments[0], width)
        key = node, start, width
        if key not in self._made:
            detail = (node.detail[0], node.detail[1] + start) if node.kind == "load" else node.detail
            arguments = tuple(self.cut(argument, start, width) for argument in node.arguments)
            self._made[key] = self.node(node.kind, width, arguments, detail)
        return self._made[key]

    def columns(self, row: Row, start: int, end: int) -> Row:
        spans = ((node, max(start - at, 0), min(end - at, node.width)) for at, node in placed(row))
        return tuple(self.cut(node, first, last - first) for node, first, last in spans if first < last)

    def aligned(self, rows: Sequence[Row]) -> Iterator[Row]:
        """The rows' nodes column by column, cut wherever one of them has an edge. A single unit is repeated."""
        width = max(map(width_of, rows))
        rows = [(self.spread(row[0], width),) if width_of(row) == 1 else row for row in rows]
        for start, end in pairwise(sorted({width} | {at for row in rows for at, _ in placed(row)})):
            yield tuple(self.columns(row, start, end)[0] for row in rows)

    def store(self, row: Row, buffer: Buffer, mode: Literal["put", "add"] = "put") -> None:
        self.instructions += [Store(node, buffer, at, mode) for at, node in placed(row)]

    def total(self, node: Node) -> Node:
        """The sum of a node's units."""
        if node.width == 1:
            return node
        store = Store(node, Buffer(1), mode="sum")
        self._run(store)
        return self.load(store.buffer)

    def holding(self, row: Row) -> Buffer:
        """A buffer with this row in it, which is stored only once."""
        if row not in self._made:
            self._made[row] = Buffer(width_of(row))
            self.store(row, self._made[row])
        return self._made[row]

    def multiply(self, row: Row, matrix: Buffer, transposed: bool = False) -> Multiplication:
        left, result = self.holding(row), Buffer(matrix.height if transposed else matrix.width)
        product = Multiplication(result, left, matrix, transposed, row)
        self._run(product)
        return product

    def _run(self, instruction: Store | Multiplication) -> None:
        self.instructions.append(instruction)
        self.tape.append(instruction)


def apply(kind: str, *arguments: Node | float) -> Node:
    """An operation on nodes and numbers."""
    widest = max((value for value in arguments if isinstance(value, Node)), key=lambda node: node.width)
    program, width = widest.program, widest.width
    nodes = (value if isinstance(value, Node) else program.constant(value) for value in arguments)
    return program.node(kind, width, tuple(program.spread(node, width) for node in nodes))


def where(condition: Node, yes: Node | float, no: Node | float) -> Node:
    return apply("where", condition, yes, no)


def placed(row: Row) -> Iterator[tuple[int, Node]]:
    """Each node with its first column."""
    return zip(accumulate((node.width for node in row), initial=0), row, strict=False)


def width_of(row: Row) -> int:
    return sum(node.width for node in row)
