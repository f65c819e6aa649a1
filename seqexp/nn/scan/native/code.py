"""Write one LLVM function: its loops, addresses and vectors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir

FLOAT, BYTE, INT, LONG, POINTER, VOID = (
    ir.FloatType(),
    ir.IntType(8),
    ir.IntType(32),
    ir.IntType(64),
    ir.PointerType(),
    ir.VoidType(),
)

LINE = 16
"""The floats of a cache line."""

Value: TypeAlias = Any
"""One of LLVM. Where it is an index, a Python int serves too."""


class Code(ir.IRBuilder):
    """A builder at the start of a new function, which takes `arguments` of these types."""

    def __init__(self, module: ir.Module, *arguments: ir.Type, returns: ir.Type = VOID, name: str = "part") -> None:
        function = ir.Function(module, ir.FunctionType(returns, arguments), module.get_unique_name(name))
        function.attributes.add("nounwind")
        self._variables = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self._variables.position_before(self._variables.branch(self.block))

    def variable(self, kind: ir.Type, count: int | None = None) -> Value:
        """Room on the stack, once for the function."""
        room = self._variables.alloca(kind, count)
        room.type = POINTER
        return room

    @contextmanager
    def loop(self, start: Value, end: Value, step: int = 1) -> Iterator[Value]:
        """What is written inside is run for each index of the range."""
        before, (head, body, after) = self.block, (self.append_basic_block() for _ in range(3))
        self.branch(head)
        self.position_at_end(head)
        index = self.phi(LONG)
        self.cbranch(self.icmp_signed("<", index, long(end)), body, after)
        self.position_at_end(body)
        yield index
        index.add_incoming(long(start), before)
        index.add_incoming(self.add(index, LONG(step)), self.block)
        self.branch(head)
        self.position_at_end(after)

    def least(self, left: Value, right: Value) -> Value:
        return self.select(self.icmp_signed("<", long(left), long(right)), long(left), long(right))

    def portion(self, count: int, shard: Value, shards: int) -> tuple[Value, Value]:
        """The range of one of so many `shards` of `count` things."""
        start, end = (self.udiv(self.mul(at, LONG(count)), LONG(shards)) for at in (shard, self.add(shard, LONG(1))))
        return start, end

    def at(self, pointer: Value, *terms: tuple[Value, int], kind: ir.Type = FLOAT) -> Value:
        """The address that lies each index times its stride further on."""
        for index, stride in terms:
            if isinstance(index, int):
                index, stride = LONG(index * stride), 1
            pointer = self.gep(pointer, [index if stride == 1 else self.mul(index, LONG(stride))], source_etype=kind)
        return pointer

    def read(self, pointer: Value, floats: int) -> Value:
        return self.load(pointer, typ=ir.VectorType(FLOAT, floats), align=4)

    def write(self, vector: Value, pointer: Value) -> None:
        self.store(vector, pointer, align=4)

    def prefetch(self, pointer: Value) -> None:
        """Ask for a line to be brought into the second cache. Any address will do."""
        self.external("llvm.prefetch.p0", VOID, pointer, INT(0), INT(2), INT(1))

    def transposed(self, vectors: list[Value]) -> list[Value]:
        """The columns of a square whose side is a power of two."""
        side, half = len(vectors), len(vectors) // 2
        zips = [[first + at // 2 + at % 2 * side for at in range(side)] for first in (0, half)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.shuffle_vector(*pair, ir.VectorType(INT, side)(mask)) for pair in pairs for mask in zips]
        return vectors

    def repeated(self, single: Value, floats: int) -> Value:
        """A vector of one float, as one of many."""
        return self.shuffle_vector(single, single, ir.VectorType(INT, floats)(None))

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return self.external(f"llvm.fmuladd.v{total.type.count}f32", total.type, left, right, total)

    def copy(self, to: Value, source: Value, floats: Value) -> None:
        self.external("memcpy", POINTER, to, source, self.mul(long(floats), LONG(4)))

    def clear(self, to: Value, floats: Value) -> None:
        self.external("memset", POINTER, to, INT(0), self.mul(long(floats), LONG(4)))

    def external(self, name: str, returns: ir.Type, *arguments: Value) -> Value:
        """Call a function of LLVM's, of the C library or of TensorFlow."""
        kind = ir.FunctionType(returns, [POINTER if value.type.is_pointer else value.type for value in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), arguments)


class Spelled(ir.Value):
    """A constant in LLVM's own spelling, for which llvmlite has no class."""

    def __init__(self, kind: ir.Type, text: str) -> None:
        self.type, self.text = kind, text

    def get_reference(self) -> str:
        return self.text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def long(index: Value) -> Value:
    return LONG(index) if isinstance(index, int) else index


def zeros(floats: int) -> Value:
    return ir.VectorType(FLOAT, floats)(None)
