"""Fit a run to this machine: its scan, and whether the memory holds it."""

from __future__ import annotations

import math

from seqexp.backend import device
from seqexp.base.machine import memory_limit
from seqexp.base.messages import log
from seqexp.data.batching.options import Batching
from seqexp.errors import UserError
from seqexp.nn.architecture import Architecture
from seqexp.nn.recurrence import has_window
from seqexp.nn.scan.native.scan import why_unsupported
from seqexp.training.optim import Optim


def choose_scan(wanted: str, model: Architecture) -> str:
    """What compiles the cells' steps: `native` if any allows it, which leaves the others to `xla`; or `eager`."""
    if wanted in ("xla", "eager"):
        return wanted
    if wanted == "auto" and device.current().is_gpu:
        return "xla"
    reasons = [(cell, why_unsupported(cell)) for cell in model.cells.values()]
    # A cell with a window form trains in that, whatever compiles its step.
    for reason in dict.fromkeys(
        why for cell, why in reasons if why and (model.learned_initial or not has_window(cell))
    ):
        say = log.info if wanted == "auto" else log.warning
        say(f"The model takes the XLA scan and not the native one: {reason}.")
    return "xla" if all(why for _, why in reasons) else "native"


def check_memory(model: Architecture, batching: Batching, optim: Optim, gpu: device.Device | None = None) -> None:
    """Refuse what cannot fit in the machine or the `gpu`, before any of it is allocated. It errs towards letting by."""
    # The weights, their gradient and the slots. The machine also holds the best, and a copy of everything to save.
    rules = optim.rules(model.layout)
    for_updates = sum(math.prod(model.layout[name].shape) * (1 + len(rule.optim.slots)) for name, rule in rules.items())
    for_weights = 4 * (model.parameters + for_updates) * (1 if gpu else 2)
    limit, place = (gpu.memory, f"the GPU ({gpu.name})") if gpu and gpu.memory else (memory_limit(), "this machine")
    per_step = 16 + model.inputs.width + 12 * sum(cell.size for cell in model.cells.values()) + model.head.width
    carried = 0
    for cell in model.cells.values():
        matrices = sum(math.prod(shape) for shape in cell.state_shapes.values() if len(shape) > 1)
        carried += matrices
        if model.learned_initial or not has_window(cell):  # a step form keeps each step's state for the backward pass
            per_step += matrices
    for_window = 4 * batching.size * batching.window * per_step
    for_state = 4 * batching.size * 3 * carried  # before the window, within it and after it
    encoding = model.inputs.lane_encoding
    # As measured: a forecast's targets, errors and gradients make 20 copies of its outputs, in evaluation too.
    ahead = 8 * model.inputs.context_steps * len(encoding.targets)
    if encoding.horizon:
        ahead += 20 * model.head.width
    for_leads = 4 * max(batching.size * max(batching.window, 32), 512) * ahead
    total = for_weights + for_window + for_leads + for_state
    if total <= limit:
        return
    cure = "Lower one of the two."
    if for_state > max(for_weights, for_window, for_leads):
        culprit = f"A state of {carried:,} numbers in each of batching.size={batching.size} lanes"
        cure = "Use fewer lanes, more heads for a matrix state, or a shorter span for attention."
    elif for_weights > max(for_window, for_leads):
        culprit = f"A model of model.hidden={model.settings.hidden} and model.layers={len(model.blocks)}"
    elif for_leads > for_window and len(encoding.targets) > 1:
        culprit = f"A forecast of {len(encoding.targets):,} columns and task.horizon={encoding.horizon}"
        cure += " Or forecast each column apart, as task=forecast does."
    else:
        culprit = f"A window of batching.window={batching.window} steps in batching.size={batching.size} lanes"
    raise UserError(
        f"{culprit} cannot fit in memory: training needs at least {total / 1e9:,.1f} GB, "
        f"and {place} has {limit / 1e9:,.1f} GB. {cure}"
    )
