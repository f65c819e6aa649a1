"""Make a kernel an operation of TensorFlow, through the C interface that it has for plug-ins.

The operation reads and writes the graph's own tensors, and runs no Python: there is no copy, and no wait for the GIL.
"""

from __future__ import annotations

import ctypes
import hashlib
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.scan.native.code import BYTE, INT, LONG, POINTER, VOID, Code, Value
from seqexp.nn.scan.native.expressions import Unsupported
from seqexp.nn.scan.native.kernel import Kernel
from seqexp.nn.scan.native.target import Target, host

_ATTEMPTS = count()
"""Ctrl-C may cut a registration short, and TensorFlow aborts at a name that it has already."""
_ENGINES: dict[tuple[bytes, Target], Any] = {}
"""By the digest of their code, which layers and cells often share. It stays, for any graph may hold its address."""
_COMPILING = threading.Lock()
_MASK_BYTES = 1024
"""For a set of cores, and more than any system's attributes of a thread need."""


class Operation:
    """Compiles a kernel. Calling it with the kernel's inputs gives its workspace and its outputs."""

    def __init__(self, kernel: Kernel) -> None:
        entry = write_entry(kernel)
        self.shapes = kernel.shapes()
        with _COMPILING:
            self.name = _register()
            self.entry = _engine(kernel.module, kernel.layout.target).get_function_address(entry)
        self._as_graph = tf.function(self.__call__, autograph=False)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if tf.executing_eagerly():
            return self._as_graph([tf.stop_gradient(tensor) for tensor in inputs])
        numbers = {"entry": self.entry, "N": len(inputs), "M": len(self.shapes)}
        attributes = {name: tf.compat.v1.AttrValue(i=number) for name, number in numbers.items()}
        outputs = tf.compat.v1.get_default_graph().create_op(self.name, list(inputs), attrs=attributes).outputs
        for output, shape in zip(outputs, self.shapes, strict=True):
            output.set_shape(shape)
        return list(outputs)


def write_entry(kernel: Kernel) -> str:
    """Add the function that the operation calls, and return its name. It lists the tensors, and has the phases run."""
    shapes = kernel.shapes()
    inputs = len(kernel.inputs)
    worker = _write_worker(kernel)
    code = Code(kernel.module, POINTER, name="compute")
    context = code.function.args[0]
    status = code.external("TF_NewStatus", POINTER)
    job = code.variable(LONG, 2 + inputs + len(shapes))  # the tasks begun, those done, and the tensors' addresses

    def note(index: Value, tensor: Value) -> None:
        with code.if_then(code.icmp_unsigned("==", tensor, POINTER(None))):
            code.external("TF_OpKernelContext_Failure", VOID, context, status)
            code.external("TF_DeleteStatus", VOID, status)
            code.ret_void()
        code.store(code.external("TF_TensorData", POINTER, tensor), code.at(job, (2, 1), (index, 1), kind=LONG))
        code.external("TF_DeleteTensor", VOID, tensor)  # only the handle: the context holds the memory

    handle, sizes = code.variable(POINTER), code.variable(LONG, 3)
    with code.loop(0, inputs) as index:
        code.store(POINTER(None), handle)
        code.external("TF_GetInput", VOID, context, code.trunc(index, INT), handle, status)
        note(index, code.load(handle, typ=POINTER))
    for index, shape in enumerate(shapes):
        for axis, size in enumerate(shape):
            code.store(LONG(size), code.at(sizes, (axis, 1), kind=LONG))
        described = INT(tf.float32.as_datatype_enum), sizes, INT(len(shape)), LONG(4 * prod(shape))
        note(inputs + index, code.external("TF_AllocateOutput", POINTER, context, INT(index), *described, status))
    code.external("TF_DeleteStatus", VOID, status)

    code.clear(job, 4)
    threads = [code.variable(POINTER) for _ in range(kernel.layout.shards - 1)]
    failures = _start_threads(code, threads, worker, job)
    code.call(worker, [job])
    for thread, failure in zip(threads, failures, strict=True):
        with code.if_then(code.icmp_signed("==", failure, INT(0))):
            code.external("pthread_join", INT, code.load(thread, typ=POINTER), POINTER(None))
    code.ret_void()
    return code.function.name


def _start_threads(code: Code, threads: list[Value], *work: Value) -> list[Value]:
    """Returns each one's error number. Linux often queues a new thread behind its maker, so it is told not to."""
    if sys.platform != "linux" or not threads:
        return [code.external("pthread_create", INT, thread, POINTER(None), *work) for thread in threads]
    size = LONG(_MASK_BYTES)
    attributes, cores, others = (code.variable(LONG, _MASK_BYTES // 8) for _ in range(3))
    code.external("sched_getaffinity", INT, INT(0), size, cores)
    code.copy(others, cores, _MASK_BYTES // 4)
    own = code.urem(code.zext(code.external("sched_getcpu", INT), LONG), LONG(8 * _MASK_BYTES))
    byte, bit = code.at(others, (code.udiv(own, LONG(8)), 1), kind=BYTE), code.trunc(code.urem(own, LONG(8)), BYTE)
    code.store(code.and_(code.load(byte, typ=BYTE), code.not_(code.shl(BYTE(1), bit))), byte)
    code.external("pthread_attr_init", INT, attributes)
    code.external("pthread_attr_setaffinity_np", INT, attributes, size, others)
    failures = []
    for thread in threads:
        failures.append(code.external("pthread_create", INT, thread, attributes, *work))
        with code.if_then(code.icmp_signed("==", failures[-1], INT(0))):  # once it is placed, it may move
            code.external("pthread_setaffinity_np", INT, code.load(thread, typ=POINTER), size, cores)
    code.external("pthread_attr_destroy", INT, attributes)
    return failures


def _write_worker(kernel: Kernel) -> ir.Function:
    """Take the next shard of the next turn until none is left. However many threads start, the result is the same."""
    code = Code(kernel.module, POINTER, returns=POINTER)
    shards = LONG(kernel.layout.shards)
    begun, done, tensors = (code.at(code.function.args[0], (index, 1), kind=LONG) for index in range(3))
    take, check, wait, work, end = (code.append_basic_block() for _ in range(5))
    code.branch(take)
    code.position_at_end(take)
    task = code.atomic_rmw("add", begun, LONG(1), "seq_cst")
    turn, shard = code.udiv(task, shards), code.urem(task, shards)
    code.cbranch(code.icmp_signed("<", turn, LONG(sum(kernel.phases.values()))), check, end)
    code.position_at_end(check)
    finished = code.load_atomic(done, "seq_cst", 8, typ=LONG)
    code.cbranch(code.icmp_signed("<", finished, code.mul(turn, shards)), wait, work)
    code.position_at_end(wait)
    code.external("sched_yield", INT)
    code.branch(check)
    code.position_at_end(work)
    for function, turns in kernel.phases.items():
        with code.if_then(code.icmp_unsigned("<", turn, LONG(turns))):
            code.call(function, [tensors, shard, turn])
        turn = code.sub(turn, LONG(turns))
    code.atomic_rmw("add", done, LONG(1), "seq_cst")
    code.branch(take)
    code.position_at_end(end)
    code.ret(POINTER(None))
    return code.function


def _engine(module: ir.Module, target: Target) -> Any:
    """What holds the module's machine code."""
    key = hashlib.sha256(str(module).encode()).digest(), target
    if key not in _ENGINES:
        for name in module.globals:
            if name.startswith("TF_"):
                llvm.add_symbol(name, _address(name))
        engine = llvm.create_mcjit_compiler(*target.compile(module))
        engine.finalize_object()
        _ENGINES[key] = engine
    return _ENGINES[key]


@cache
def _register() -> str:
    """The name of the one operation, which calls its `entry`. TensorFlow copies its registry after each new one."""
    name = f"SeqexpNativeScan{next(_ATTEMPTS)}"
    module = ir.Module()
    create = Code(module, POINTER, returns=POINTER, name="create")
    word, entry = create.variable(LONG), create.variable(POINTER)
    create.store(ir.ArrayType(BYTE, 8)(bytearray(b"entry\0\0\0")), word)
    status = create.external("TF_NewStatus", POINTER)
    create.external("TF_OpKernelConstruction_GetAttrInt64", VOID, create.function.args[0], word, entry, status)
    create.external("TF_DeleteStatus", VOID, status)
    create.ret(create.load(entry, typ=POINTER))
    compute = Code(module, ir.FunctionType(VOID, [POINTER]).as_pointer(), POINTER, name="compute")
    compute.call(compute.function.args[0], compute.function.args[1:])
    compute.ret_void()

    operation, status = _c("TF_NewOpDefinitionBuilder")(name.encode()), _c("TF_NewStatus")()
    for attribute in (b"entry: int", b"N: int", b"M: int"):
        _c("TF_OpDefinitionBuilderAddAttr")(operation, attribute)
    _c("TF_OpDefinitionBuilderAddInput")(operation, b"inputs: N * float")
    _c("TF_OpDefinitionBuilderAddOutput")(operation, b"outputs: M * float")
    _c("TF_OpDefinitionBuilderSetShapeInferenceFunction")(
        operation, _address("TF_ShapeInferenceContextSetUnknownShape")
    )
    _c("TF_RegisterOpDefinition")(operation, status)
    functions = map(_engine(module, host()).get_function_address, ("create", "compute"))
    builder = _c("TF_NewKernelBuilder")(name.encode(), b"CPU", *functions, None)
    _c("TF_RegisterKernelBuilder")(name.encode(), builder, status)
    _c("TF_DeleteStatus")(status)
    return name


def _c(name: str) -> Callable[..., Any]:
    """A function of TensorFlow's that takes only pointers."""
    return lambda *given: ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(given))(_address(name))(*given)


def _address(name: str) -> int:
    return ctypes.cast(getattr(library(), name), ctypes.c_void_p).value or 0


@cache
def library() -> ctypes.CDLL:
    """TensorFlow's own, which is loaded already. Raises where this system has no way to run a kernel."""
    llvm.check_jit_execution()
    for path in sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc.*")):
        found = ctypes.CDLL(str(path))
        if hasattr(found, "TF_NewKernelBuilder"):
            return found
    raise Unsupported("this build of TensorFlow has no C interface for operations")
