"""Each kind of node as vector instructions. LLVM would make a call of the C library for each unit's exp or log."""

from __future__ import annotations

import math
from collections.abc import Sequence

from llvmlite import ir

from seqexp.nn.scan.native.code import FLOAT, INT, Code, Spelled, Value

_LOWEST, _HIGHEST = -87.0, 88.3
"""Between these, exp is a normal float32."""
_ROUNDER = 1.5 * 2**23
"""Adding this rounds a float32 to a whole number, which is then in its lowest bits."""
_LOG_2_HEAD = 355 / 512
"""So short that its product with an exponent is exact."""
_FRACTION_BITS, _BIAS, _ROOT_OF_HALF_BITS = 23, 127, 0x3F3504F3
_FUSE = ("contract",)


class Functions:
    """A method for each kind of node, on vectors of so many `floats`. A NaN stays one."""

    def __init__(self, code: Code, floats: int) -> None:
        self.code, self.floats = code, floats
        self.vector, self.integers = ir.VectorType(FLOAT, floats), ir.VectorType(INT, floats)

    def constant(self, value: float) -> Value:
        return Spelled(self.vector, f"splat ({FLOAT(value)})")

    def add(self, x: Value, y: Value) -> Value:
        return self.code.fadd(x, y, flags=_FUSE)

    def subtract(self, x: Value, y: Value) -> Value:
        return self.code.fsub(x, y, flags=_FUSE)

    def multiply(self, x: Value, y: Value) -> Value:
        return self.code.fmul(x, y, flags=_FUSE)

    def divide(self, x: Value, y: Value) -> Value:
        return self.code.fdiv(x, y)

    def sqrt(self, x: Value) -> Value:
        return self.code.external(f"llvm.sqrt.v{self.floats}f32", self.vector, x)

    def stop(self, x: Value) -> Value:
        return x

    def less(self, x: Value, y: Value) -> Value:
        return self._if(x, "<", y, 1.0, 0.0)

    def at_most(self, x: Value, y: Value) -> Value:
        return self._if(x, "<=", y, 1.0, 0.0)

    def equal(self, x: Value, y: Value) -> Value:
        return self._if(x, "==", y, 1.0, 0.0)

    def where(self, condition: Value, yes: Value, no: Value) -> Value:
        return self._if(condition, "==", 0.0, no, yes)

    def exp(self, x: Value) -> Value:
        scale, excess = self._exponential(x)
        return self._if(x, "<", _LOWEST, 0.0, self._if(x, ">", _HIGHEST, math.inf, self._fused(scale, excess, scale)))

    def sigmoid(self, x: Value) -> Value:
        scale, excess = self._exponential(self.code.fneg(x))
        one = self.constant(1.0)
        return self.divide(one, self._fused(scale, excess, self.add(scale, one)))

    def tanh(self, x: Value) -> Value:
        """From exp(2x) - 1, taken so that a small x keeps its digits."""
        scale, excess = self._exponential(self.add(x, x))
        grown = self._fused(scale, excess, self.subtract(scale, self.constant(1.0)))
        return self.divide(grown, self.add(grown, self.constant(2.0)))

    def softplus(self, x: Value) -> Value:
        small = self.exp(self._if(x, "<", 0.0, x, self.code.fneg(x)))
        return self.add(self._if(x, "<", 0.0, 0.0, x), self._log_of_one_plus(small))

    def log(self, x: Value) -> Value:
        """x is a power of two times a number between the roots of a half and of two."""
        code, shift = self.code, self._integers(_FRACTION_BITS)
        bits = code.bitcast(x, self.integers)
        power = code.ashr(code.sub(bits, self._integers(_ROOT_OF_HALF_BITS)), shift)
        rest = self.subtract(code.bitcast(code.sub(bits, code.shl(power, shift)), self.vector), self.constant(1.0))
        result = self._fused(code.sitofp(power, self.vector), self.constant(math.log(2)), self._log_of_one_plus(rest))
        return self._if(x, ">", 0.0, self._if(x, "<", math.inf, result, x), self._if(x, "==", 0.0, -math.inf, math.nan))

    def _exponential(self, x: Value) -> tuple[Value, Value]:
        """A power of two and an excess, such that exp(x) = power * (1 + excess)."""
        code, constant = self.code, self.constant
        x = self._if(x, ">", _HIGHEST, _HIGHEST, x)
        x = self._if(x, "<", _LOWEST, _LOWEST, x)
        rounded = self._fused(x, constant(1 / math.log(2)), constant(_ROUNDER))
        power = code.fsub(rounded, constant(_ROUNDER))
        rest = self._fused(power, constant(_LOG_2_HEAD - math.log(2)), self._fused(power, constant(-_LOG_2_HEAD), x))
        excess = self.multiply(rest, self._polynomial(rest, [1 / math.factorial(n) for n in range(1, 8)]))
        exponent = code.add(code.bitcast(rounded, self.integers), self._integers(_BIAS))
        return code.bitcast(code.shl(exponent, self._integers(_FRACTION_BITS)), self.vector), excess

    def _log_of_one_plus(self, x: Value) -> Value:
        """For x from -0.3 to 1, by the series of 2 artanh(x / (x + 2))."""
        ratio = self.divide(x, self.add(x, self.constant(2.0)))
        return self.multiply(ratio, self._polynomial(self.multiply(ratio, ratio), [2 / n for n in range(1, 15, 2)]))

    def _polynomial(self, x: Value, rising: Sequence[float]) -> Value:
        result = self.constant(rising[-1])
        for coefficient in reversed(rising[:-1]):
            result = self._fused(result, x, self.constant(coefficient))
        return result

    def _fused(self, x: Value, y: Value, addend: Value) -> Value:
        return self.code.multiply_add(x, y, addend)

    def _if(self, x: Value, relation: str, *others: Value | float) -> Value:
        y, yes, no = (self.constant(value) if isinstance(value, float) else value for value in others)
        return self.code.select(self.code.fcmp_ordered(relation, x, y), yes, no)

    def _integers(self, value: int) -> Value:
        return Spelled(self.integers, f"splat ({INT(value)})")
