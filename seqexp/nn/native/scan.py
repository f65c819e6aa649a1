"""The native scan as training calls it, and whether it can serve. This module imports without llvmlite."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from seqexp.nn.cell import Cell, State, shared
from seqexp.nn.native.expressions import Unsupported
from seqexp.nn.native.tracing import TracedStep
from seqexp.nn.process import thread_count
from seqexp.nn.runtime import Tensor


class NativeScan:
    """Like `FastScan`, but always in float32. It is compiled once for each shape, for `target` or else this CPU."""

    def __init__(self, cell: Cell, learned_initial: bool, target: Any = None) -> None:
        self.cell, self.learned_initial, self.target = cell, learned_initial, target

    def __call__(self, weights: Mapping[str, Tensor], inputs_TBF: Tensor, *rest: Any) -> tuple[Tensor, State]:
        """Project the inputs and scan them. What stands on padding is never read, in them or in the gradient."""
        from seqexp.nn.native.target import host
        from seqexp.nn.native.window import CompiledWindow

        described = self.learned_initial, tuple(inputs_TBF.shape), thread_count(), self.target or host()
        return shared(CompiledWindow, self.cell, *described)(weights, inputs_TBF, *rest)


def obstacle(cell: Cell) -> str | None:
    """Why this cell cannot have the native scan here, or None if it can."""
    try:
        from seqexp.nn.native.operation import library

        library()
    except (ImportError, OSError) as error:
        return f"llvmlite does not load ({error})"
    except Unsupported as error:
        return str(error)
    return shared(_obstacle_in_step, cell)


def _obstacle_in_step(cell: Cell) -> str | None:
    try:
        TracedStep(cell, cell.size, learned_initial=False)
    except Unsupported as error:
        return f"the step of {type(cell).__name__} cannot be compiled, for {error}"
    return None
