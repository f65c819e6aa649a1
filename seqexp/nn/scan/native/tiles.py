"""Matrix products, a tile of whose sums stays in the registers."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

from seqexp.nn.scan.native.code import LINE, LONG, Code, Value, long, zeros
from seqexp.nn.scan.native.target import Target

_TALLEST = 10
"""Each row of a tile needs a register for its address too."""
_IN_FLIGHT = 8
"""With fewer sums than this, a core waits for each one's last result."""

Span = tuple[Value, Value]
"""A range's start and end."""


class Strided(NamedTuple):
    """The left factor: its address, and the floats from one row to the next, and along the sum."""

    pointer: Value
    across: int
    along: int


class Panels(NamedTuple):
    """The right factor or the result: its address, and the floats to the next row, the next panel and the last one."""

    pointer: Value
    down: int
    across: int
    last: int

    def at(self, code: Code, panel: Value, row: Value = 0) -> Value:
        return code.at(self.pointer, (code.least(code.mul(panel, LONG(self.across)), self.last), 1), (row, self.down))


class Tile(NamedTuple):
    """So many rows by so many vectors of `floats`. The columns of a tile are a panel.

    There is no code for edges. The last panel overlaps the one before it, and the last tile repeats its last row.
    """

    rows: int
    vectors: int
    floats: int

    @classmethod
    def best(cls, rows: int, columns: int, target: Target, widest: int = 1 << 30) -> Tile:
        """The tile that covers a result with the least work, counting loads and what hangs over its edges.

        Its panel is no wider than `widest`, unless that is under two vectors.
        """

        def work(tile: Tile) -> float:
            sums = max(tile.rows * tile.vectors, _IN_FLIGHT)
            return ceil(rows / tile.rows) * tile.panels(columns) * (sums + tile.rows / 2 + tile.vectors)

        floats = _side(columns, target.floats)
        widths = range(1, min(columns // floats, max(widest // floats, 2), 4) + 1)
        tiles = (cls(tall, wide, floats) for tall in range(1, _TALLEST + 1) for wide in widths)
        return min((tile for tile in tiles if (tile.rows + 1) * tile.vectors < target.registers), key=work)

    @property
    def panel(self) -> int:
        return self.vectors * self.floats

    def panels(self, columns: int) -> int:
        return ceil(columns / self.panel)

    def in_rows(self, pointer: Value, stride: int, columns: int) -> Panels:
        """The panels of a matrix that lies row by row."""
        return Panels(pointer, stride, self.panel, columns - self.panel)

    def packed(self, pointer: Value, rows: int, columns: int) -> Panels:
        """Those of one that lies panel by panel, which is quicker to read."""
        return Panels(pointer, self.panel, rows * self.panel, (self.panels(columns) - 1) * rows * self.panel)

    def copy(self, code: Code, to: Panels, source: Panels, rows: int, panels: Span) -> None:
        """Lay some panels out otherwise."""
        with (
            code.loop(0, rows, LINE) as strip,
            code.loop(*panels) as panel,
            code.loop(strip, code.least(code.add(strip, LONG(LINE)), rows)) as row,
        ):
            ends = to.at(code, panel, row), source.at(code, panel, row)
            for vector in range(self.vectors):
                there, here = (code.at(end, (vector, self.floats)) for end in ends)
                code.write(code.read(here, self.floats), there)

    def transpose(self, code: Code, to: Panels, source: Strided, rows: int, columns: int, panels: Span) -> None:
        """As `copy`, from a matrix that lies column by column."""
        side = _side(rows, self.floats)
        with code.loop(*panels) as panel, code.loop(0, self.panel, side) as within, code.loop(0, rows, side) as strip:
            column = code.add(code.least(code.mul(panel, LONG(self.panel)), columns - self.panel), within)
            row = code.least(strip, rows - side)
            here = code.at(source.pointer, (column, source.across), (row, 1))
            there = code.at(to.at(code, panel, row), (within, 1))
            square = [code.read(code.at(here, (index, source.across)), side) for index in range(side)]
            for index, vector in enumerate(code.transposed(square)):
                code.write(vector, code.at(there, (index, to.down)))

    def multiply(
        self,
        code: Code,
        result: Panels,
        left: Strided,
        right: Panels,
        depth: Value,
        rows: Span,
        panel: Value,
        fetched: Callable[[Value, Value], list[Value]],
        onto: Value = None,
        add: Callable[[Code, Value, Value, Value], Value] = Code.multiply_add,
    ) -> None:
        """Some rows of one panel of `left` @ `right`, added to the result where the condition `onto` holds.

        `fetched` gives, for a tile's number and a term's, the addresses to bring into the cache meanwhile.
        """
        floats, zero = self.floats, zeros(self.floats)
        sums = [[code.variable(zero.type) for _ in range(self.vectors)] for _ in range(self.rows)]
        last, columns, top = code.sub(long(rows[1]), LONG(1)), right.at(code, panel), result.at(code, panel)
        with code.loop(*rows, self.rows) as first:
            own = [code.least(code.add(first, LONG(row)), last) for row in range(self.rows)]
            lefts = [code.at(left.pointer, (row, left.across)) for row in own]
            starts = [code.at(top, (row, result.down)) for row in own]
            cells = [
                (total, code.at(start, (vector, floats)))
                for start, totals in zip(starts, sums, strict=True)
                for vector, total in enumerate(totals)
            ]
            for total, _ in cells:
                code.store(zero, total)
            if onto is not None:
                with code.if_then(onto):
                    for total, cell in cells:
                        code.store(code.read(cell, floats), total)
            nth = code.udiv(code.sub(first, long(rows[0])), LONG(self.rows))
            with code.loop(0, depth) as k:
                for address in fetched(nth, k):
                    code.prefetch(address)
                line, along = code.at(columns, (k, right.down)), code.mul(k, LONG(left.along))
                rights = [code.read(code.at(line, (vector, floats)), floats) for vector in range(self.vectors)]
                for row, totals in zip(lefts, sums, strict=True):
                    factor = code.repeated(code.read(code.at(row, (along, 1)), 1), floats)
                    for vector, total in zip(rights, totals, strict=True):
                        code.store(add(code, factor, vector, code.load(total, typ=zero.type)), total)
            for total, cell in cells:
                code.write(code.load(total, typ=zero.type), cell)


def _side(count: int, most: int) -> int:
    """The largest power of two within both."""
    return 1 << (min(count, most).bit_length() - 1)
