"""Open an `.npy` or `.npz` file. No code in it runs, and no size in it is believed."""

from __future__ import annotations

import io
import math
import mmap
import os
import re
import tokenize
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.limits import check_fits
from seqexp.data.sources.arrays.pickles import read_pickle, valid_text
from seqexp.data.sources.files import existing_file
from seqexp.errors import UserError

_AGAIN = "Save or copy the file again."


def split_member(path: str) -> tuple[str, str | None]:
    """`FILE.npz:NAME` as the file and the array's name."""
    match = re.fullmatch(r"(.+\.np[yz]):(.+)", path, re.IGNORECASE)
    return (match[1], match[2]) if match and not os.path.exists(path) else (path, None)


def load(path: str | os.PathLike[str] | None, key: str) -> Any:
    """The array, or the list of arrays, that `path` names. A dense `.npy` is mapped; any array may be read-only."""
    name, member = split_member(os.fspath(path or ""))
    file = existing_file(name, key)
    try:
        with file.open("rb") as opened:
            if opened.read(2) == b"PK":
                return _from_archive(file, member, key)
            content = _read(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ), name)
    except OSError as error:
        raise UserError(f"{key}: cannot read {name}: {error.strerror}. Name a regular file.") from None
    if isinstance(content, np.ndarray) and content.dtype == object and not content.ndim:
        content = content.item()
    if isinstance(content, dict):
        chosen = _choose(list(content), member, name, key)
        return content[chosen] if isinstance(chosen, str) else [content[entry] for entry in chosen]
    if member:
        raise UserError(f"{key}: {name} holds one array, with no name. Leave out :{member}.")
    return content


def _from_archive(file: Path, member: str | None, key: str) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = {e.filename.removesuffix(".npy"): e for e in archive.infolist() if e.filename.endswith(".npy")}
            chosen = _choose(list(entries), member, str(file), key)
            names = [chosen] if isinstance(chosen, str) else chosen
            check_fits(
                sum(entries[name].file_size for name in names),
                f"{file}, once expanded,",
                "Save a dense array with numpy.save: that is memory-mapped.",
            )
            arrays = []
            for name in names:
                entry = entries[name]
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others expand unbounded
                    raise UserError(f"{file} is not compressed as NumPy does it. Save it with numpy.savez_compressed.")
                with archive.open(entry) as opened:
                    arrays.append(_read(opened.read(entry.file_size), f"{file}:{name}"))
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError) as error:
        raise UserError(f"{file} is cut short or damaged: {str(error)[:100] or 'it ends early'}. {_AGAIN}") from None
    return arrays[0] if isinstance(chosen, str) else arrays


def _choose(names: list[str], member: str | None, file: str, key: str) -> str | list[str]:
    """One array, or all where they are numbered as `numpy.savez(file, *sequences)` numbers them."""
    if not names:
        raise UserError(f"{key}: {file} holds no array. Name a file that numpy.save or numpy.savez wrote.")
    if member in names or (member is None and len(names) == 1):
        return member or names[0]
    stems = {name.rstrip("0123456789") for name in names}
    if member is None and len(stems) == 1 and not stems & set(names):
        return names
    listed = ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")
    tokens = " For token ids, use data=tokens." if {"X", "input_ids"} & set(names) else ""
    problem = f"has no array {member!r}, but" if member else "holds several arrays:"
    raise UserError(f"{key}: {file} {problem} {listed}. Choose one with {key}={file}:NAME.{tokens}")


def _read(content: bytes | mmap.mmap, name: str) -> Any:
    stream = io.BytesIO(content) if isinstance(content, bytes) else content
    if content[:1] == b"\x80":  # a bare pickle, as ndarray.dump writes and numpy.load reads
        return read_pickle(stream, name)
    if content[:6] != np.lib.format.MAGIC_PREFIX:
        raise UserError(
            f"{name} is not a NumPy file. Save it with numpy.save, or choose its source with data=table, ts or text."
        )
    shape, fortran, dtype = _header(stream, name)
    if dtype.kind == "O":
        return read_pickle(stream, name)
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise UserError(f"{name} holds values of type {str(dtype)[:80]}. Save a plain array of real numbers.")
    count = math.prod(shape)
    held = len(content) - stream.tell()
    if not count:
        raise UserError(f"{name} holds an empty array, of shape {shape}. Name a file that holds data.")
    claimed = count * dtype.itemsize
    if claimed > held:
        place = f", so it ends in element {held // (claimed // shape[0])}" if shape and not fortran else ""
        raise UserError(
            f"{name} is cut short: its header claims {claimed:,} bytes for shape {shape}, "
            f"and it holds {held:,}{place}. {_AGAIN}"
        )
    try:
        array = valid_text(np.frombuffer(content, dtype, count, stream.tell()))
        return array.reshape(shape, order="F" if fortran else "C")
    except ValueError as error:
        raise UserError(f"{name} is damaged: {error}. {_AGAIN}") from None


def _header(stream: Any, name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    form = np.lib.format
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy warns of each header that Python 2 wrote
            major, _ = form.read_magic(stream)
            shape, fortran, dtype = (form.read_array_header_1_0 if major == 1 else form.read_array_header_2_0)(stream)
        if len(shape) <= 32 and all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
            return shape, fortran, dtype
    except (ValueError, TypeError, LookupError, OverflowError, SyntaxError, RecursionError, tokenize.TokenError):
        pass
    except MemoryError:  # how Python's parser reports deep nesting
        pass
    raise UserError(f"{name} is cut short or damaged: its header cannot be read. {_AGAIN}")
