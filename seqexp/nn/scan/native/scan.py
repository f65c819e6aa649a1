"""The native scan as a pass calls it, and whether it can serve. This module imports without llvmlite."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from seqexp.backend.compile_cache import cached
from seqexp.backend.process import threads_per_replica
from seqexp.backend.runtime import Tensor
from seqexp.nn.capture import captured_widths
from seqexp.nn.cell import Cell, State
from seqexp.nn.scan.native.expressions import Unsupported
from seqexp.nn.scan.native.tracing import TracedStep
from seqexp.nn.scan.reference import Scanned


class NativeScan:
    """Like `XlaScan`. It is compiled once for each shape, for `target` or else this CPU.

    `precision` is that of a wide cell's large products: in the loop too, on a CPU with AVX-512 BF16.
    """

    def __init__(self, cell: Cell, learned_initial: bool, target: Any = None, precision: str = "float32") -> None:
        self.cell, self.learned_initial, self.target, self.precision = cell, learned_initial, target, precision

    def __call__(self, weights: Mapping[str, Tensor], inputs_TBF: Tensor, *rest: Any) -> tuple[Tensor, State]:
        """Project the inputs and scan them. What stands on padding is never read, in them or in the gradient."""
        from seqexp.nn.scan.native.window import CompiledWindow

        return self._compiled(CompiledWindow, inputs_TBF, self.precision)(weights, inputs_TBF, *rest)

    def for_inference(self, inputs_TBF: Tensor) -> Callable[..., Scanned]:
        """What `compiled_scan` gives, for these inputs once they are projected. Outputs on padding mean nothing."""
        from seqexp.nn.scan.native.window import InferenceWindow

        return self._compiled(InferenceWindow, inputs_TBF)

    def _compiled(self, kind: Callable[..., Any], inputs_TBF: Tensor, *more: str) -> Any:
        from seqexp.nn.scan.native.target import host

        described = self.learned_initial, tuple(inputs_TBF.shape), threads_per_replica(), self.target or host()
        return cached(kind, self.cell, *described, *more)


def why_unsupported(cell: Cell) -> str | None:
    """Why this cell cannot have the native scan here, or None if it can."""
    try:
        from seqexp.nn.scan.native.operation import library

        library()
    except (ImportError, OSError) as error:
        return f"llvmlite does not load ({error})"
    except Unsupported as error:
        return str(error)
    return cached(_why_step_is_unsupported, cell)


def _why_step_is_unsupported(cell: Cell) -> str | None:
    try:
        by_unit = cell.state_shapes == dict.fromkeys(cell.state_names, (cell.size,))
        if set(captured_widths(cell).values()) != {cell.size} or not by_unit:
            raise Unsupported("its state or a gate is not a number for each unit")
        if type(cell).expand is not Cell.expand:
            raise Unsupported("it has its own `expand`")
        for inference in (False, True):
            TracedStep(cell, cell.size, False, inference, inference)
    except Unsupported as error:
        return f"the step of {type(cell).__name__} cannot be compiled, for {error}"
    return None
