"""Products in bfloat16. Two factors fit in the room of one float, and one instruction adds both of their terms.

A sum's terms may be taken in any order, so each term of its first half is paired with the same of its second.
The pairs are then tiled as floats are, over half the depth.
"""

from __future__ import annotations

from llvmlite import ir

from seqexp.nn.scan.native.code import INT, LINE, Code, Value


class _BFloat(ir.Type):
    def __str__(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 2 * LINE)
_BITS = ir.VectorType(INT, LINE)


def write_pairs(code: Code, to: Value, ones: Value, others: Value, floats: int) -> None:
    """Pair so many floats at two addresses. Unless they are whole vectors, `to` must be a third."""

    def rounded(pointer: Value) -> Value:
        """To the nearest, and a tie to the even one, in the upper 16 bits."""
        bits = code.bitcast(code.read(code.at(pointer, (start, 1)), LINE), _BITS)
        return code.add(code.add(bits, _each(0x7FFF)), code.and_(code.lshr(bits, _each(16)), _each(1)))

    with code.loop(0, floats, LINE) as index:
        start = code.least(index, floats - LINE)
        pairs = code.or_(code.lshr(rounded(ones), _each(16)), code.and_(rounded(others), _each(-1 << 16)))
        code.write(pairs, code.at(to, (start, 1)))


def add_pairs(code: Code, left: Value, right: Value, total: Value) -> Value:
    """`total` and the products of two vectors of pairs, in float32."""
    factors = code.bitcast(left, _PAIRS), code.bitcast(right, _PAIRS)
    return code.external("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *factors)


def _each(number: int) -> Value:
    return _BITS([number] * LINE)
