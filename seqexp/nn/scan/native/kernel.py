"""Write a window's loop in LLVM, as phases whose shards of the work can run side by side."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from math import ceil
from typing import NamedTuple

from llvmlite import ir

from seqexp.nn.scan.native.code import FLOAT, LINE, LONG, POINTER, Code, Value, zeros
from seqexp.nn.scan.native.expressions import Buffer, Multiplication, Node
from seqexp.nn.scan.native.functions import Functions
from seqexp.nn.scan.native.gradient import Outer
from seqexp.nn.scan.native.loops import Loop
from seqexp.nn.scan.native.pairs import add_pairs, write_pairs
from seqexp.nn.scan.native.target import Target
from seqexp.nn.scan.native.tiles import Panels, Span, Strided, Tile

_ROWS_IN_CACHE = 64
"""A matrix's gradient is summed over so many rows at a time."""
FLOATS_IN_CACHE = 100_000
"""So many weights stay in a core's own cache from step to step. More are prefetched, which saves a quarter."""


class Layout(NamedTuple):
    """What a kernel is made for: the window, the shards into which its work is cut, and the processor."""

    steps: int
    lanes: int
    shards: int
    target: Target
    by_columns: bool = False
    """A shard of a product is some of its columns, and not of its lanes. The shards then wait for each other."""
    rounded: frozenset[Buffer] = frozenset()
    """The matrices whose products may be taken in bfloat16."""

    def in_pairs(self, product: Multiplication) -> bool:
        """Whether this one is."""
        half, odd = divmod(product.left.width, 2)
        fits = not odd and min(half, product.result.width) >= LINE
        return fits and self.target.has_pairs and product.matrix in self.rounded

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        rows = {"window": (self.steps, self.lanes), "lanes": (self.lanes,), "shared": (buffer.height,)}[buffer.rows]
        return (*rows, buffer.width)


class Place(NamedTuple):
    """Where a buffer lies: in which of the operation's tensors, from which float on, and how far apart its rows are."""

    tensor: int
    start: int
    stride: int


class Kernel:
    """Each phase is a function of the tensors' addresses, a shard and a turn. Each shard works in place, on its own.

    The tensors are the `inputs`, one flat workspace for all buffers that are no tensors, and the `outputs`. An input
    may be the workspace of an earlier kernel, whose buffers are then read where they lie.
    """

    def __init__(self, layout: Layout, inputs: Sequence[Buffer | Kernel], outputs: Sequence[Buffer]) -> None:
        self.layout, self.inputs, self.outputs = layout, inputs, outputs
        self.module = ir.Module()
        self.phases: dict[ir.Function, int] = {}
        """Each with the number of its turns. A turn begins when all shards of the one before are done."""
        self.places: dict[Buffer, Place] = {}
        self._used = 0
        for index, tensor in enumerate([*inputs, self, *outputs]):
            if isinstance(tensor, Buffer):
                self.places[tensor] = Place(index, 0, tensor.width)
            elif tensor is not self:
                own = {buffer: at for buffer, at in tensor.places.items() if at.tensor == len(tensor.inputs)}
                self.places |= {buffer: at._replace(tensor=index) for buffer, at in own.items()}

    def shapes(self) -> list[tuple[int, ...]]:
        """Of the workspace and of the outputs."""
        return [(self._used,), *map(self.layout.shape, self.outputs)]

    def scan(
        self,
        stages: Sequence[Loop | Multiplication],
        carried: Mapping[Buffer, Buffer],
        first: Mapping[Buffer, Buffer | None],
        backward: bool = False,
    ) -> None:
        """Add the phases that pack the matrices, and that run the stages for each step.

        Before the loop each key of `first` gets its value, or zeros. Before each step so does each key of `carried`.
        """
        layout = self.layout
        products = {(stage.matrix, stage.transposed): stage for stage in stages if isinstance(stage, Multiplication)}
        with self._phase() as (code, shard, _):
            self._copy(code, first, 0, code.portion(layout.lanes, shard, layout.shards))
            packed = {key: self._pack(code, shard, product) for key, product in products.items()}
        fetching = sum(matrix.height * matrix.width for matrix, _ in products) > FLOATS_IN_CACHE
        with self._part(2) as (code, t, shard):
            self._copy(code, carried, t, code.portion(layout.lanes, shard, layout.shards))
        parts: list[tuple[type, ir.Function]] = [(Loop, code.function)]
        for stage in stages:
            if isinstance(stage, Loop):
                parts.append((Loop, self._loop(stage)))
            else:
                function = self._product(stage, packed[stage.matrix, stage.transposed], fetching)
                parts.append((Multiplication, function))

        def run(count: Value, some: Iterable[tuple[type, ir.Function]]) -> None:
            t = code.sub(LONG(layout.steps - 1), count) if backward else count
            for _, part in some:
                code.call(part, [code.function.args[0], t, shard])

        if not layout.by_columns:
            with self._phase() as (code, shard, _), code.loop(0, layout.steps) as count:
                run(count, parts)
            return
        groups = [list(group) for _, group in groupby(parts, lambda part: part[0])]
        with self._phase(layout.steps * len(groups)) as (code, shard, turn):
            for index, group in enumerate(groups):
                with code.if_then(code.icmp_signed("==", code.urem(turn, LONG(len(groups))), LONG(index))):
                    run(code.udiv(turn, LONG(len(groups))), group)

    def outer_products(self, sums: Mapping[Buffer, Sequence[Outer]]) -> None:
        """Add the phase that fills each matrix with its sum. A shard has its own columns, so none is added twice."""
        layout, rows = self.layout, self.layout.steps * self.layout.lanes
        tiles = {matrix: Tile.best(matrix.height, matrix.width, layout.target) for matrix in sums}
        totals = {matrix: _packed_buffer(tile, matrix.height, matrix.width) for matrix, tile in tiles.items()}
        with self._phase() as (code, shard, _):
            panels = {
                matrix: code.portion(tile.panels(matrix.width), shard, layout.shards) for matrix, tile in tiles.items()
            }
            with code.loop(0, rows, _ROWS_IN_CACHE) as row:
                depth = code.least(_ROWS_IN_CACHE, code.sub(LONG(rows), row))
                for matrix, terms in sums.items():
                    for index, term in enumerate(terms):
                        part = self._outer(term, totals[matrix], tiles[matrix], onto=index > 0)
                        code.call(part, [code.function.args[0], row, depth, *panels[matrix]])
            for matrix, tile in tiles.items():
                total = tile.packed(self._start(code, totals[matrix])[0], matrix.height, matrix.width)
                tile.copy(code, self._in_rows(code, tile, matrix), total, matrix.height, panels[matrix])

    def _tile(self, product: Multiplication) -> tuple[Tile, int]:
        """A product's tile, and how many of them lie above each other in a shard."""
        layout = self.layout
        rows = layout.lanes if layout.by_columns else ceil(layout.lanes / layout.shards)
        tile = Tile.best(rows, product.result.width, layout.target, FLOATS_IN_CACHE // product.left.width)
        return tile, ceil(rows / tile.rows)

    def _pack(self, code: Code, shard: Value, product: Multiplication) -> Buffer | None:
        """None for a matrix that is read only once, where it lies."""
        if self.layout.steps == 1 and not (product.transposed or self.layout.in_pairs(product)):
            return None
        tile, _ = self._tile(product)
        depth, columns = product.left.width, product.result.width
        packed = _packed_buffer(tile, depth, columns)
        panels = code.portion(tile.panels(columns), shard, self.layout.shards)
        to = tile.packed(self._start(code, packed)[0], depth, columns)
        if product.transposed:
            tile.transpose(code, to, Strided(*self._start(code, product.matrix), 1), depth, columns, panels)
        else:
            tile.copy(code, to, self._in_rows(code, tile, product.matrix), depth, panels)
        if self.layout.in_pairs(product):
            with code.loop(*panels) as panel:
                top = to.at(code, panel)
                write_pairs(code, top, top, to.at(code, panel, depth // 2), depth // 2 * tile.panel)
        return packed

    def _paired(self, code: Code, left: Strided, half: int, shard: Value, lanes: Span) -> Strided:
        """Some lanes of a left factor as pairs, in room of the shard's own."""
        room, stride = self._start(code, Buffer(half, "shared", self.layout.shards * self.layout.lanes))
        room = code.at(room, (shard, self.layout.lanes * stride))
        with code.loop(*lanes) as lane:
            row = code.at(left.pointer, (lane, left.across))
            write_pairs(code, code.at(room, (lane, stride)), row, code.at(row, (half, 1)), half)
        return Strided(room, stride, 1)

    def _product(self, product: Multiplication, packed: Buffer | None, fetching: bool) -> ir.Function:
        layout = self.layout
        tile, tiles = self._tile(product)
        depth, columns = product.left.width, product.result.width
        with self._part(2) as (code, t, shard):
            lanes, panels = (LONG(0), LONG(layout.lanes)), (LONG(0), LONG(tile.panels(columns)))
            if layout.by_columns:
                panels = code.portion(tile.panels(columns), shard, layout.shards)
            else:
                lanes = code.portion(layout.lanes, shard, layout.shards)
            left = Strided(*self._start(code, product.left, t), 1)
            result, right = (self._in_rows(code, tile, buffer, t) for buffer in (product.result, product.matrix))
            if packed:
                right = tile.packed(self._start(code, packed)[0], depth, columns)
            pace = ceil(tile.panel / tiles)
            if paired := layout.in_pairs(product):
                left, depth = self._paired(code, left, depth // 2, shard, lanes), depth // 2
            add = add_pairs if paired else Code.multiply_add

            def fetched(nth: Value, k: Value) -> list[Value]:
                """Each tile of a panel fetches its part of the next one."""
                lines = range(0, pace, LINE) if packed and fetching and tiles > 1 else ()
                return [code.at(coming, (nth, pace * depth), (k, pace), (line, 1)) for line in lines]

            # Every other step takes the panels backward, and so begins with those that are still in the cache.
            odd, mirror = code.trunc(t, ir.IntType(1)), code.sub(code.add(*panels), LONG(1))
            with code.loop(*panels) as index:
                panel, following = (
                    code.select(odd, code.sub(mirror, at), at) for at in (index, code.add(index, LONG(1)))
                )
                coming = right.at(code, following)
                tile.multiply(code, result, left, right, depth, lanes, panel, fetched, add=add)
        return code.function

    def _outer(self, term: Outer, total: Buffer, tile: Tile, onto: bool) -> ir.Function:
        height, width = term.left.width, term.right.width
        with self._part(4) as (code, row, depth, *panels):
            starts = [self._start(code, factor) for factor in term]
            (lefts, down), rights = ((code.at(pointer, (row, stride)), stride) for pointer, stride in starts)
            left, right = Strided(lefts, 1, down), tile.in_rows(*rights, width)
            result = tile.packed(self._start(code, total)[0], height, width)
            begun = code.icmp_signed(">=" if onto else ">", row, LONG(0))

            def fetched(nth: Value, k: Value) -> list[Value]:
                """The same places in the next rows."""
                later, vector = code.add(k, LONG(_ROWS_IN_CACHE)), code.urem(nth, LONG(tile.vectors))
                of_left = code.at(lefts, (nth, tile.rows), (later, down))
                return [of_left, code.at(columns, (vector, tile.floats), (later, right.down))]

            with code.loop(*panels) as panel:
                columns = right.at(code, panel)
                tile.multiply(code, result, left, right, depth, (0, height), panel, fetched, begun)
        return code.function

    def _loop(self, loop: Loop) -> ir.Function:
        floats = self.layout.target.floats
        whole, rest = loop.width // floats * floats, loop.width % floats
        stored = [(store.buffer, store.column) for store in loop.stores]
        used = dict.fromkeys([*filter(None, loop.nodes.values()), *stored])
        records = [(buffer, start) for buffer, start in used if buffer.rows == "window" and buffer.width > 1]
        with self._part(2) as (code, t, shard):
            starts = {buffer: self._start(code, buffer, t) for buffer, _ in used}
            with code.loop(*code.portion(self.layout.lanes, shard, self.layout.shards)) as lane:
                rows = {
                    buffer: pointer if buffer.rows == "shared" else code.at(pointer, (lane, stride))
                    for buffer, (pointer, stride) in starts.items()
                }
                body = _Lane(code, loop, rows)
                if loop.width > 1 and whole:
                    with body.summing(floats), code.loop(0, whole, floats) as column:
                        for buffer, start in records:  # of the next lane: a window's records are in no near cache
                            code.prefetch(code.at(rows[buffer], (starts[buffer][1] + start, 1), (column, 1)))
                        body.units(column, floats)
                if loop.width > 1 and rest:
                    with body.summing(rest):
                        body.units(whole, rest)
        return code.function

    def _copy(self, code: Code, pairs: Mapping[Buffer, Buffer | None], t: Value, lanes: Span) -> None:
        def row(buffer: Buffer) -> Value:
            pointer, stride = self._start(code, buffer, t)
            return code.at(pointer, (lane, stride))

        with code.loop(*lanes) as lane:
            for to, source in pairs.items():
                if source:
                    code.copy(row(to), row(source), to.width)
                else:
                    code.clear(row(to), to.width)

    def _in_rows(self, code: Code, tile: Tile, buffer: Buffer, t: Value = 0) -> Panels:
        return tile.in_rows(*self._start(code, buffer, t), buffer.width)

    def _start(self, code: Code, buffer: Buffer, t: Value = 0) -> tuple[Value, int]:
        """The address of a buffer's first row at a step, and its stride."""
        tensor, start, stride = self._place(buffer)
        pointer = code.load(code.at(code.function.args[0], (tensor, 1), kind=POINTER), typ=POINTER)
        steps = [(t, self.layout.lanes * stride)] if buffer.rows == "window" else []
        return code.at(pointer, (start, 1), *steps), stride

    def _place(self, buffer: Buffer) -> Place:
        if buffer not in self.places:
            stride = (ceil(buffer.width / LINE) | 1) * LINE  # an odd number of lines, so rows use all sets of a cache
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
    def _phase(self, turns: int = 1) -> Iterator[tuple[Value, ...]]:
        with self._part(2) as (code, shard, turn):
            self.phases[code.function] = turns
            yield code, shard, turn


def _packed_buffer(tile: Tile, rows: int, columns: int) -> Buffer:
    """For a packed matrix."""
    return Buffer(tile.panels(columns) * tile.panel * rows, "shared")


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
        code = self.code
        functions = Functions(code, floats)
        values = dict(self.singles)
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
