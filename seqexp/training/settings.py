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
        epochs: Number of epochs. `auto` runs 3 to 30, aiming for 2,500 updates, or 1,000 if each sequence has one
            target. For a forecaster it means 300, or 60 with little history.
        max_steps: Stop after this many updates, without shortening the schedule, except under `task=forecast`.
        max_targets: Stop after training on this many targets, unless `trainer.epochs` ends first.
        accumulate: Windows per update (gradient accumulation).
        validate_steps: Validate every this many updates instead of every epoch.
        validations: Validate and checkpoint up to this many times in total, more often early on. `auto` means 10, or 1
            for a forecaster with little history.
        patience: Early stopping: validations without improvement before training stops.
        checkpoint_steps: Also write a checkpoint every this many updates.
        checkpoint_minutes: Maximum time between checkpoints.
        precision: Precision of large matrix products in training. `auto` uses `bfloat16` where it is faster. See
            docs/performance.md#precision.
        scan: How recurrent loops are compiled, which affects only speed and rounding. `eager` is for debugging. See
            docs/performance.md#the-native-scan.
        workers: Number of data-parallel replicas, which divide the batch among them. It affects only speed and
            rounding. See docs/workers.md.
        eval_lanes: Lanes used to evaluate one long sequence. More are faster, but reset the state at each cut.
        objective: The validation metric that selects the best checkpoint and ranks trials: `loss`, or one of the head's
            metrics. The test set is scored once, with that checkpoint. See docs/models.md#heads.
        score_repeats: Also score validation and test steps that repeat the training data.
        refit: Finally retrain on the training and validation sets together. `auto` does so where possible, except for a
            forecaster with little history. See docs/forecasts.md#refitting.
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
