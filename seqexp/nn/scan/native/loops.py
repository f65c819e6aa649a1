"""Fuse a step's stores into few loops over the units, and decide what is kept for later ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from seqexp.nn.scan.native.expressions import Buffer, Multiplication, Node, Store


@dataclass(eq=False)
class Loop:
    """One pass over `width` units of each lane. Its nodes of width 1 are computed once for the lane."""

    width: int
    nodes: dict[Node, tuple[Buffer, int] | None] = field(default_factory=dict)
    """Each after its arguments, with the buffer and column that it is read from, unless it is computed here."""
    stores: list[Store] = field(default_factory=list)


class Planner:
    """Every node is computed once. A later loop reads it from a buffer, which for the way back holds all steps."""

    def __init__(self) -> None:
        self._computed_in: dict[Node, Loop] = {}
        self._kept: dict[Node, Store] = {}

    def plan(self, instructions: Iterable[Store | Multiplication]) -> list[Loop | Multiplication]:
        """Call it for the forward step first. Planning the backward one adds stores to the loops of that."""
        stages: list[Loop | Multiplication] = []
        for instruction in instructions:
            if isinstance(instruction, Multiplication):
                stages.append(instruction)
                continue
            loop = stages[-1] if stages else None
            if not isinstance(loop, Loop) or loop.width != instruction.node.width or self._waits(instruction, loop):
                loop = Loop(instruction.node.width)
                stages.append(loop)
            self._bring(instruction.node, loop)
            loop.stores.append(instruction)
            if instruction.mode == "put" and not instruction.buffer.is_tensor:
                self._kept.setdefault(instruction.node, instruction)
        return stages

    def _waits(self, store: Store, loop: Loop) -> bool:
        """Whether the store needs a sum that the loop has yet to finish."""
        sums = {earlier.buffer for earlier in loop.stores if earlier.mode == "sum"}
        seen, pending = set(), [store.node]
        while pending:
            node = pending.pop()
            if node not in seen and node not in self._computed_in:
                seen.add(node)
                pending += node.arguments
        return any(node.kind == "load" and node.detail[0] in sums for node in seen)

    def _bring(self, node: Node, loop: Loop) -> None:
        if node in loop.nodes:
            return
        if node.kind == "load":
            loop.nodes[node] = node.detail
        elif node in self._computed_in:
            if node not in self._kept:
                self._kept[node] = Store(node, Buffer(node.width))
                self._computed_in[node].stores.append(self._kept[node])
            loop.nodes[node] = self._kept[node].buffer, self._kept[node].column
        else:
            for argument in node.arguments:
                self._bring(argument, loop)
            loop.nodes[node] = None
            if node.kind not in ("constant", "spread"):
                self._computed_in[node] = loop


def written(stages: Iterable[Loop | Multiplication]) -> set[Buffer]:
    """The buffers that these stages write."""
    return {
        buffer
        for stage in stages
        for buffer in ([store.buffer for store in stage.stores] if isinstance(stage, Loop) else [stage.result])
    }


def read(stages: Iterable[Loop | Multiplication]) -> set[Buffer]:
    """The buffers that these stages read."""
    return {
        buffer
        for stage in stages
        for buffer in ([at[0] for at in stage.nodes.values() if at] if isinstance(stage, Loop) else [stage.left])
    }
