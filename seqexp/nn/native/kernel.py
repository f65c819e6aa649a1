"""Write a window's loop in LLVM, as phases whose shares of the work can run side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import NamedTuple

from llvmlite import ir

from seqexp.nn.native.code import FLOAT, LONG, POINTER, Code, Value, zeros
from seqexp.nn.native.expressions import Buffer, Multiplication, Node
from seqexp.nn.native.functions import Functions
from seqexp.nn.native.gradient import Outer
from seqexp.nn.native.loops import Loop
from seqexp.nn.native.target import Target
from seqexp.nn.native.tiles import Strided, Tile

_LINE = 16
"""The floats of a cache line."""
_ROWS_IN_CACHE = 128
"""A matrix's gradient is summed over so many rows at a time."""


class Layout(NamedTuple):
    """What a kernel is made for: the window, the shares into which its work is cut, and the processor."""

    steps: int
    lanes: int
    shares: int
    target: Target

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        rows = {"window": (self.steps, self.lanes), "lanes": (self.lanes,), "shared": (buffer.height,)}[buffer.rows]
        return (*rows, buffer.width)


class Place(NamedTuple):
    """Where a buffer lies: in which of the operation's tensors, from which float on, and how far apart its rows are."""

    tensor: int
    start: int
    stride: int


class Kernel:
    """Each phase is a function of the tensors' addresses and a share. Each share works in place, on its own rows.

    The tensors are the `inputs`, one flat workspace for all buffers that are no tensors, and the `outputs`. An input
    may be the workspace of an earlier kernel, whose buffers are then read where they lie.
    """

    def __init__(self, layout: Layout, inputs: Sequence[Buffer | Kernel], outputs: Sequence[Buffer]) -> None:
        self.layout, self.inputs, self.outputs = layout, inputs, outputs
        self.module = ir.Module()
        self.phases: list[ir.Function] = []
        self.places: dict[Buffer, Place] = {}
        self._used = 0
        for index, one in enumerate([*inputs, self, *outputs]):
            if isinstance(one, Buffer):
                self.places[one] = Place(index, 0, one.width)
            elif one is not self:
                own = {buffer: at for buffer, at in one.places.items() if at.tensor == len(one.inputs)}
                self.places |= {buffer: at._replace(tensor=index) for buffer, at in own.items()}

    def shapes(self) -> list[tuple[int, ...]]:
        """Of the workspace, with room for a panel that is read past its last row, and of the outputs."""
        return [(self._used + 4 * _LINE,), *map(self.layout.shape, self.outputs)]

    def scan(
        self,
        stages: Sequence[Loop | Multiplication],
        carried: Mapping[Buffer, Buffer],
        first: Mapping[Buffer, Buffer | None],
        backward: bool = False,
    ) -> None:
        """Add the phases that pack the matrices, and that run the stages for each step, on a share of the lanes.

        Before the loop each key of `first` gets its value, or zeros. Before each step so does each key of `carried`.
        """
        layout = self.layout
        products = {(one.matrix, one.transposed): one for one in stages if isinstance(one, Multiplication)}
        with self._phase() as (code, share):
            packed = {key: self._pack(code, share, product) for key, product in products.items()}
        parts = [
            self._loop(one) if isinstance(one, Loop) else self._product(one, *packed[one.matrix, one.transposed])
            for one in stages
        ]
        with self._phase() as (code, share):
            lanes = code.portion(layout.lanes, share, layout.shares)
            self._copy(code, first, 0, lanes)
            with code.loop(0, layout.steps) as count:
                t = code.sub(LONG(layout.steps - 1), count) if backward else count
                self._copy(code, carried, t, lanes)
                for part in parts:
                    code.call(part, [code.function.args[0], t, *lanes])

    def outer_products(self, sums: Mapping[Buffer, Sequence[Outer]]) -> None:
        """Add the phase that fills each matrix with its sum. A share has its own columns, so none is added twice."""
        layout, rows = self.layout, self.layout.steps * self.layout.lanes
        tiles = {matrix: Tile.best(matrix.height, matrix.width, layout.target) for matrix in sums}
        roomy = {one: Buffer(tile.panels(one.width) * tile.panel, "shared", one.height) for one, tile in tiles.items()}
        with self._phase() as (code, share):
            panels = {one: code.portion(tile.panels(one.width), share, layout.shares) for one, tile in tiles.items()}
            with code.loop(0, rows, _ROWS_IN_CACHE) as row:
                depth = code.least(_ROWS_IN_CACHE, code.sub(LONG(rows), row))
                for matrix, terms in sums.items():
                    for index, term in enumerate(terms):
                        part = self._outer(term, roomy[matrix], tiles[matrix], onto=index > 0)
                        code.call(part, [code.function.args[0], row, depth, *panels[matrix]])
            for matrix, tile in tiles.items():
                start, end = (code.least(code.mul(panel, LONG(tile.panel)), matrix.width) for panel in panels[matrix])
                with code.loop(0, matrix.height) as row:
                    places = (self._start(code, one) for one in (matrix, roomy[matrix]))
                    to, source = (code.at(pointer, (row, stride), (start, 1)) for pointer, stride in places)
                    code.copy(to, source, code.sub(end, start))

    def _pack(self, code: Code, share: Value, product: Multiplication) -> tuple[Buffer, Tile]:
        layout, depth, columns = self.layout, product.left.width, product.result.width
        tile = Tile.best(ceil(layout.lanes / layout.shares), columns, layout.target)
        packed = Buffer(tile.panels(columns) * tile.panel * depth, "shared")
        pointer, stride = self._start(code, product.matrix)
        matrix = Strided(pointer, stride, 1) if product.transposed else Strided(pointer, 1, stride)
        panels = code.portion(tile.panels(columns), share, layout.shares)
        tile.pack(code, self._start(code, packed)[0], matrix, depth, columns, panels)
        return packed, tile

    def _product(self, product: Multiplication, packed: Buffer, tile: Tile) -> ir.Function:
        with self._part(3) as (code, t, *lanes):
            depth, panels = product.left.width, tile.panels(product.result.width)
            self._place(product.result, panels * tile.panel)
            left = Strided(*self._start(code, product.left, t), 1)
            right = Strided(self._start(code, packed)[0], depth * tile.panel, tile.panel)
            tile.multiply(code, self._start(code, product.result, t), left, right, depth, tuple(lanes), (0, panels))
        return code.function

    def _outer(self, term: Outer, total: Buffer, tile: Tile, onto: bool) -> ir.Function:
        with self._part(4) as (code, row, depth, *panels):
            left, right = (
                Strided(code.at(pointer, (row, stride)), across, stride)
                for (pointer, stride), across in zip(
                    (self._start(code, one) for one in term), (1, tile.panel), strict=True
                )
            )
            begun = code.icmp_signed(">=" if onto else ">", row, LONG(0))
            tile.multiply(code, self._start(code, total), left, right, depth, (0, total.height), tuple(panels), begun)
        return code.function

    def _loop(self, loop: Loop) -> ir.Function:
        floats = self.layout.target.floats
        whole, rest = loop.width // floats * floats, loop.width % floats
        buffers = [*(at[0] for at in loop.nodes.values() if at), *(store.buffer for store in loop.stores)]
        with self._part(3) as (code, t, *lanes):
            starts = {buffer: self._start(code, buffer, t) for buffer in dict.fromkeys(buffers)}
            with code.loop(*lanes) as lane:
                rows = {
                    buffer: pointer if buffer.rows == "shared" else code.at(pointer, (lane, stride))
                    for buffer, (pointer, stride) in starts.items()
                }
                body = _Lane(code, loop, rows)
                if loop.width > 1 and whole:
                    with body.summing(floats), code.loop(0, whole, floats) as column:
                        body.units(column, floats)
                if loop.width > 1 and rest:
                    with body.summing(rest):
                        body.units(whole, rest)
        return code.function

    def _copy(self, code: Code, pairs: Mapping[Buffer, Buffer | None], t: Value, lanes: tuple[Value, Value]) -> None:
        def row(buffer: Buffer) -> Value:
            pointer, stride = self._start(code, buffer, t)
            return code.at(pointer, (lane, stride))

        with code.loop(*lanes) as lane:
            for to, source in pairs.items():
                if source:
                    code.copy(row(to), row(source), to.width)
                else:
                    code.clear(row(to), to.width)

    def _start(self, code: Code, buffer: Buffer, t: Value = 0) -> tuple[Value, int]:
        """The address of a buffer's first row at a step, and its stride."""
        tensor, start, stride = self._place(buffer, buffer.width)
        pointer = code.load(code.at(code.function.args[0], (tensor, 1), kind=POINTER), typ=POINTER)
        steps = [(t, self.layout.lanes * stride)] if buffer.rows == "window" else []
        return code.at(pointer, (start, 1), *steps), stride

    def _place(self, buffer: Buffer, width: int) -> Place:
        if buffer not in self.places:
            stride = (ceil(width / _LINE) | 1) * _LINE  # an odd number of lines, so that rows use all sets of a cache
            self.places[buffer] = Place(len(self.inputs), self._used, stride)
            *rows, _ = self.layout.shape(buffer)
            self._used += stride * rows[0] * (rows[1] if buffer.rows == "window" else 1)
        return self.places[buffer]

    @contextmanager
    def _part(self, indices: int) -> Iterator[tuple[Value, ...]]:
        """A function of the tensors' addresses and so many indices. Many small ones compile quicker than one."""
        code = Code(self.module, POINTER, *[LONG] * indices)
        yield code, *code.function.args[1:]
        code.ret_void()

    @contextmanager
    def _phase(self) -> Iterator[tuple[Value, ...]]:
        with self._part(1) as (code, share):
            self.phases.append(code.function)
            yield code, share


class _Lane:
    """Writes a loop's work on one lane, whose row in each buffer is at `rows`: at once, that on the single numbers."""

    def __init__(self, code: Code, loop: Loop, rows: Mapping[Buffer, Value]) -> None:
        self.code, self.loop, self.rows = code, loop, rows
        self.sums: dict[Buffer, Value] = dict.fromkeys(store.buffer for store in loop.stores if store.mode == "sum")
        self.singles: dict[Node, Value] = {}
        self.singles = self._compute(1, 0, 1)
        for buffer in self.sums:
            code.write(zeros(1), rows[buffer])

    def units(self, column: Value, floats: int) -> None:
        """The work on one vector of units."""
        self._compute(self.loop.width, column, floats)

    @contextmanager
    def summing(self, floats: int) -> Iterator[None]:
        """Inside, each sum is a vector. After it, that is added to the sum's buffer."""
        code, zero = self.code, zeros(floats)
        for buffer in self.sums:
            self.sums[buffer] = code.variable(zero.type)
            code.store(zero, self.sums[buffer])
        yield
        for buffer, total in self.sums.items():
            terms = code.load(self.rows[buffer], typ=FLOAT), code.load(total, typ=zero.type)
            reduced = code.external(f"llvm.vector.reduce.fadd.v{floats}f32", FLOAT, *terms)
            reduced.fastmath.add("reassoc")
            code.store(reduced, self.rows[buffer])

    def _compute(self, width: int, column: Value, floats: int) -> dict[Node, Value]:
        code, functions, values = self.code, Functions(self.code, floats), dict(self.singles)
        for node, kept in self.loop.nodes.items():
            if node.width != width:
                continue
            if kept:
                values[node] = code.read(code.at(self.rows[kept[0]], (kept[1], 1), (column, 1)), floats)
            elif node.kind == "constant":
                values[node] = functions.constant(node.detail)
            elif node.kind == "spread":
                values[node] = code.repeated(values[node.arguments[0]], floats)
            else:
                values[node] = getattr(functions, node.kind)(*(values[argument] for argument in node.arguments))
        for node, buffer, start, mode in self.loop.stores:
            if node.width == width:
                to = self.sums[buffer] if mode == "sum" else code.at(self.rows[buffer], (start, 1), (column, 1))
                code.write(values[node] if mode == "put" else code.fadd(code.read(to, floats), values[node]), to)
        return values
