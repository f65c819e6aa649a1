"""The `trainer` keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from seqexp.base.bounds import LIMIT, NO_EFFECT, Count, Positive
from seqexp.errors import UserError


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """How long to train, and when to validate and save. A step here is one update.

    Args:
        epochs: Passes over the training data. `auto` is from 3 to 30: as many as make 2,500 updates, or 1,000 where
            a sequence has one target. For a forecaster it is 300, or 60 on a short history.
        max_steps: Stop here, then evaluate and save as usual. It does not shorten the schedule.
        max_targets: Stop at the step that reaches so many scored targets, unless `trainer.epochs` ends first.
        accumulate: Windows whose gradients make one update.
        validate_steps: Validate this often, in place of after each epoch.
        validations: Or validate so many times over the run, more closely at first; less often where that would cost
            more than the training. The printed lines and the checkpoints then come with these, and not with epochs.
            `auto` is 10, or 1 on a forecaster's short history.
        patience: Stop after this many validations with no new best.
        checkpoint_steps: Write a checkpoint this often too.
        checkpoint_minutes: The longest time between two checkpoints.
        precision: Of training's large products. `auto` takes `bfloat16` where it pays. See
            docs/performance.md#precision.
        scan: What compiles the recurrent loops. It changes only the rounding, and is no part of a trial's identity. See
            docs/performance.md#the-native-scan. `eager` compiles nothing, so `print` and `breakpoint()` work in your
            cell, block and head.
        workers: Replicas that divide the run's lanes: one for each GPU, or each task of a cluster. It changes only the
            rounding, and a resumed run may change it. See docs/workers.md.
        eval_lanes: Lanes in which one long sequence is evaluated. More are quicker, but lose the state at each cut.
        objective: The validation metric that chooses the best weights, prunes and ranks: `loss`, or any of the head's.
            null is the head's first, scaled in a forecast and for several targets. The test split is scored once, with
            those weights.
        score_repeats: Score the steps of `data.valid` and `data.test` that repeat the training data too.
        refit: At the end, train afresh on the training and validation data together. `auto` does so wherever it can,
            but for a forecaster's short history. See docs/forecasts.md#refitting.
    """

    if TYPE_CHECKING:  # a number, once the data is read
        epochs: int = 10
    else:
        epochs: Annotated[Count | Literal["auto"], LIMIT] = 10
    max_steps: Annotated[Count | None, LIMIT] = None
    max_targets: Annotated[Count | None, LIMIT] = None
    accumulate: Count = 1
    validate_steps: Count | None = None
    validations: Count | Literal["auto"] | None = None
    patience: Count | None = None
    checkpoint_steps: Annotated[Count | None, NO_EFFECT] = None
    checkpoint_minutes: Annotated[Positive, NO_EFFECT] = 5.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    scan: Annotated[Literal["auto", "native", "xla", "eager"], NO_EFFECT] = "auto"
    workers: Annotated[Count, NO_EFFECT] = 1
    eval_lanes: Count = 1
    objective: str | None = None
    score_repeats: bool = False
    refit: bool | Literal["auto"] = False

    def __post_init__(self) -> None:
        if self.scan == "eager" and self.workers > 1:
            raise UserError("trainer.scan=eager is for debugging one worker. Set trainer.workers=1.")
