"""Matrix products, a tile of whose sums stays in the registers."""

from __future__ import annotations

from math import ceil
from typing import NamedTuple

from seqexp.nn.native.code import LONG, Code, Value, long, zeros
from seqexp.nn.native.target import Target

_TALLEST = 8
"""Each row of a tile needs a register for its address too."""
_IN_FLIGHT = 8
"""With fewer sums than this, a core waits for each one's last result."""


class Strided(NamedTuple):
    """A factor: its address, the floats from one row (or one panel of columns) to the next, and along the sum."""

    pointer: Value
    across: int
    along: int


class Tile(NamedTuple):
    """So many rows by so many vectors of `floats`. The columns of a tile are a panel."""

    rows: int
    vectors: int
    floats: int

    @classmethod
    def best(cls, rows: int, columns: int, target: Target) -> Tile:
        """The tile that covers a result with the least work, counting loads and what hangs over its edges."""

        def work(tile: Tile) -> float:
            sums = max(tile.rows * tile.vectors, _IN_FLIGHT)
            return ceil(rows / tile.rows) * tile.panels(columns) * (sums + tile.rows / 2 + tile.vectors)

        tiles = (cls(tall, wide, target.floats) for tall in range(1, _TALLEST + 1) for wide in range(1, 5))
        return min((tile for tile in tiles if (tile.rows + 1) * tile.vectors < target.registers), key=work)

    @property
    def panel(self) -> int:
        return self.vectors * self.floats

    def panels(self, columns: int) -> int:
        return ceil(columns / self.panel)

    def pack(
        self, code: Code, to: Value, matrix: Strided, depth: int, columns: int, panels: tuple[Value, Value]
    ) -> None:
        """Lay a matrix out panel by panel, as `multiply` reads it. Here `across` is from column to column."""
        with code.loop(*panels) as panel:
            first = code.mul(panel, LONG(self.panel))
            count = code.least(self.panel, code.sub(LONG(columns), first))
            source, packed = code.at(matrix.pointer, (first, matrix.across)), code.at(to, (first, depth))
            if matrix.across == 1:
                with code.loop(0, depth) as k:
                    code.copy(code.at(packed, (k, self.panel)), code.at(source, (k, matrix.along)), count)
                return
            # A transposition, in strips that use each cache line whole.
            with (
                code.loop(0, depth, 16) as strip,
                code.loop(0, count) as column,
                code.loop(strip, code.least(code.add(strip, LONG(16)), depth)) as k,
            ):
                number = code.read(code.at(source, (column, matrix.across), (k, matrix.along)), 1)
                code.write(number, code.at(packed, (column, 1), (k, self.panel)))

    def multiply(
        self,
        code: Code,
        result: tuple[Value, int],
        left: Strided,
        right: Strided,
        depth: Value,
        rows: tuple[Value, Value],
        panels: tuple[Value, Value],
        onto: Value = None,
    ) -> None:
        """Some rows and panels of `left` @ `right`, added to the result where the condition `onto` holds.

        There is no code for edges. A tile that hangs over repeats the last row, and `result`, an address and a
        stride, has room for whole panels.
        """
        floats, zero = self.floats, zeros(self.floats)
        sums = [[code.variable(zero.type) for _ in range(self.vectors)] for _ in range(self.rows)]
        last = code.sub(long(rows[1]), LONG(1))
        with code.loop(*panels) as panel, code.loop(*rows, self.rows) as first:
            own = [code.least(code.add(first, LONG(row)), last) for row in range(self.rows)]
            lefts = [code.at(left.pointer, (row, left.across)) for row in own]
            starts = [code.at(result[0], (row, result[1]), (panel, self.panel)) for row in own]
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
            columns = code.at(right.pointer, (panel, right.across))
            with code.loop(0, depth) as k:
                line, along = code.at(columns, (k, right.along)), code.mul(k, LONG(left.along))
                rights = [code.read(code.at(line, (vector, floats)), floats) for vector in range(self.vectors)]
                for row, totals in zip(lefts, sums, strict=True):
                    factor = code.repeated(code.read(code.at(row, (along, 1)), 1), floats)
                    for vector, total in zip(rights, totals, strict=True):
                        terms = factor, vector, code.load(total, typ=zero.type)
                        code.store(code.external(f"llvm.fmuladd.v{floats}f32", zero.type, *terms), total)
            for total, cell in cells:
                code.write(code.load(total, typ=zero.type), cell)
