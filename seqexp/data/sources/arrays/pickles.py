"""Read the pickle of an object array without unpickling it.

An allow-list on `pickle.Unpickler` is not enough. NumPy's own constructors take an object dtype over raw bytes and
any shape, and the unpickler allocates whatever a length or a memo index claims. So the opcodes are only parsed, calls
are only noted down, and arrays are then made from the notes, with every size checked against the bytes at hand.
"""

from __future__ import annotations

import math
import pickletools
import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqexp.data.limits import check_fits
from seqexp.errors import UserError

MAX_DEPTH = 32

_ALLOWED = {
    **{f"numpy.{core}.multiarray._reconstruct": "array" for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": "scalar" for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": "buffer" for core in ("core", "_core")},
    **{f"numpy.{kind}": "type" for kind in ("ndarray", "matrix", "memmap")},
    "numpy.dtype": "dtype",
    # Protocol 2 has no bytes, so Python 3 writes them as one of these calls.
    **dict.fromkeys(("_codecs.encode", "__builtin__.bytes", "builtins.bytes"), "bytes"),
}
_LITERALS = frozenset(
    opcode.name
    for opcode in pickletools.opcodes
    if re.fullmatch(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?", opcode.name)
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_PLAIN = frozenset((int, float, bool, str, bytes, type(None)))


@dataclass(slots=True, eq=False, repr=False)
class _Call:
    """An allowed name, with what the pickle would hand to it."""

    role: str
    arguments: Any = None
    state: Any = None


def read_pickle(stream: Any, name: str) -> Any:
    """The arrays, lists, dictionaries, numbers and strings in `stream`, which must not read beyond what it holds."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about escapes in a damaged string
            noted = _parse(stream, name)
        return _Builder(name).build(noted, 0)[0]
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise UserError(f"{name} is damaged: {str(error)[:100]}. Save or copy the file again.") from None


def _parse(stream: Any, name: str) -> Any:
    stack: list[Any] = []
    marked: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    arrays = 0
    argument: Any
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            code = opcode.name
            if code == "MEMOIZE":
                memo[len(memo)] = stack[-1]
            elif code in _LITERALS:
                stack.append(argument)
            elif code in ("BINGET", "LONG_BINGET", "GET"):
                stack.append(memo[argument])
            elif code in ("BINPUT", "LONG_BINPUT", "PUT"):
                memo[argument] = stack[-1]
            elif code in _TUPLES:
                stack[-_TUPLES[code] :] = [tuple(stack[-_TUPLES[code] :])]
            elif code == "MARK":
                marked.append(stack)
                stack = []
            elif code in ("TUPLE", "LIST"):
                items, stack = stack, marked.pop()
                stack.append(tuple(items) if code == "TUPLE" else items)
            elif code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            elif code == "REDUCE":
                arguments = stack.pop()
                stack[-1] = _Call(stack[-1].role, arguments)
                arrays += stack[-1].role == "array"
            elif code == "BUILD":
                state = stack.pop()
                stack[-1].state = state
            elif code in ("EMPTY_LIST", "EMPTY_DICT"):
                stack.append([] if code == "EMPTY_LIST" else {})
            elif code in ("APPEND", "APPENDS", "SETITEM", "SETITEMS"):
                if code.endswith("S"):
                    items, stack = stack, marked.pop()
                else:
                    items = [stack.pop() for _ in range(1 if code == "APPEND" else 2)][::-1]
                _add(stack[-1], items)
            elif code in ("GLOBAL", "INST"):
                stack.append(_allowed(argument.split(" ", 1), name))
            elif code == "STACK_GLOBAL":
                stack[-2:] = [_allowed(stack[-2:], name)]
            elif code not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
                raise _refusal(name, f"the pickle instruction {code}")
        return stack.pop()
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        # The first array is the object array itself, and the last one begun is the one at fault.
        place = f", in element {arrays - 2}" if arrays > 1 else ""
        raise UserError(f"{name} is cut short or damaged{place}. Save or copy the file again.") from None


def _add(container: Any, items: list[Any]) -> None:
    if not isinstance(container, dict):
        container.extend(items)
    elif all(type(key) in _PLAIN for key in items[::2]):  # hashing a nested key could overflow the C stack
        container.update(zip(map(str, items[::2]), items[1::2], strict=True))
    else:
        raise TypeError


def _allowed(parts: list[str], name: str) -> _Call:
    dotted = ".".join(parts)
    if dotted not in _ALLOWED:
        raise _refusal(name, ascii(dotted[:100]))
    return _Call(_ALLOWED[dotted])


def _refusal(name: str, what: str) -> UserError:
    return UserError(
        f"{name} holds {what}, which is not one of NumPy's array types or a plain container. "
        "Loading it could run code, so it is refused. Save the sequences as plain NumPy arrays."
    )


class _Builder:
    """Makes each value once, and counts the bytes that it would take with every reference to it written out."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.built: dict[int, tuple[Any, int, int]] = {}
        self.dtypes: dict[int, np.dtype] = {}

    def build(self, noted: Any, depth: int) -> tuple[Any, int, int]:
        """The value, its size, and the levels of containers in it."""
        if type(noted) in _PLAIN:
            return noted, 8 + (4 * len(noted) if isinstance(noted, str | bytes) else 0), 0
        if id(noted) not in self.built and depth <= MAX_DEPTH:
            self.built[id(noted)] = self._make(noted, depth + 1)
        if depth > MAX_DEPTH or depth + self.built[id(noted)][2] > MAX_DEPTH:
            raise UserError(
                f"{self.name} is nested more than {MAX_DEPTH} levels deep, which is the limit. "
                "Save one array or list of sequences."
            )
        return self.built[id(noted)]

    def _make(self, noted: Any, depth: int) -> tuple[Any, int, int]:
        if isinstance(noted, list | tuple):
            return self._items(noted, depth)
        if isinstance(noted, dict):
            values, size, levels = self._items(list(noted.values()), depth)
            return dict(zip(noted, values, strict=True)), size, levels
        if noted.role == "bytes":
            return self.build(_bytes(noted), depth)
        shape: tuple[int, ...]
        if noted.role == "scalar":
            (kind, data), shape, fortran = noted.arguments, (), False
        elif noted.role == "buffer":
            data, kind, shape, order = noted.arguments
            fortran = order == "F"
        elif noted.role == "array" and noted.state:
            shape, kind, fortran, data = noted.state[-4:]
        else:
            raise TypeError("it holds a type where a value belongs")
        if len(shape) > MAX_DEPTH or not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
            raise ValueError("an array has no valid shape")
        dtype, count = self._dtype(kind), math.prod(shape)
        if dtype.hasobject:
            if not isinstance(data, list) or len(data) != count:
                raise ValueError(f"an object array claims {count:,} elements, and does not hold them")
            values, size, levels = self._items(data, depth)
            return np.fromiter(values, object, count).reshape(shape), size, levels
        data = _bytes(data)
        if len(data) != count * dtype.itemsize:
            raise ValueError(f"an array claims {count * dtype.itemsize:,} bytes, and holds {len(data):,}")
        array = np.frombuffer(data, dtype) if data else np.zeros(min(count, 1), dtype.kind)
        array = valid_text(array).reshape(shape, order="F" if fortran else "C")
        return array if shape else array.item(), len(data) + 100, 0

    def _items(self, noted: list[Any] | tuple[Any, ...], depth: int) -> tuple[list[Any], int, int]:
        values, total, deepest = [], 64, 0
        for item in noted:
            value, size, levels = self.build(item, depth)
            values.append(value)
            total += size
            deepest = max(deepest, levels)
            if total > 1 << 30:
                check_fits(total, f"{self.name}, once expanded,", "Save a dense array, which is memory-mapped.")
        return values, total, deepest + 1

    def _dtype(self, noted: _Call) -> np.dtype:
        """From the type's code and byte order alone: the flags in a pickle could pass raw bytes off as objects."""
        if id(noted) not in self.dtypes:
            code, order = noted.arguments[0], noted.state[1]
            if noted.role != "dtype" or order not in ("<", ">", "|", "="):
                raise TypeError("an array has no valid dtype")
            if not re.fullmatch(r"[biufOUS]\d{1,6}", code):
                raise UserError(f"{self.name} holds an array of type {code[:20]!a}. Save real numbers.")
            self.dtypes[id(noted)] = np.dtype(object if code[0] == "O" else order + code)
        return self.dtypes[id(noted)]


def valid_text(array: np.ndarray) -> np.ndarray:
    """`array`, once it is known that Python can hold its text. NumPy checks no character that it reads from bytes."""
    if array.dtype.kind == "U" and array.size:
        codes = np.frombuffer(array.tobytes(), array.dtype.byteorder + "u4")
        if np.any((codes > 0x10FFFF) | (codes >> 11 == 0x1B)):
            raise ValueError("its text is not Unicode")
    return array


def _bytes(data: Any) -> bytes | bytearray:
    if isinstance(data, _Call) and data.role == "bytes":
        data = data.arguments[0] if data.arguments else b""
    if isinstance(data, str):  # Python 2's strings, too, are parsed as Latin-1
        return data.encode("latin-1")
    if not isinstance(data, bytes | bytearray):
        raise TypeError("an array of numbers holds no bytes")
    return data
