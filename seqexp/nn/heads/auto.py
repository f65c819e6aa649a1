"""`head=auto`."""

from dataclasses import dataclass, fields
from typing import Literal

from seqexp.base.bounds import Fraction
from seqexp.errors import UserError
from seqexp.nn.head import Head
from seqexp.nn.heads.classes import Classes, ClassWeights, Labels
from seqexp.nn.heads.numbers import Levels, Point, Quantiles
from seqexp.nn.heads.tokens import Tokens


@dataclass(frozen=True, kw_only=True)
class Auto(Point):
    """The first head that suits the task and has all the keys that are set.

    Args:
        loss: Setting it chooses `head=point`, with this loss.
        quantiles: Setting it chooses `head=quantiles`, with these levels.
        weights: Handed to `head=classes` or `head=labels`.
        smoothing: Handed to `head=classes` or `head=labels`.
    """

    loss: Literal["mse", "mae", "huber"] | None = None  # type: ignore[assignment]
    quantiles: Levels | None = None
    weights: ClassWeights = "auto"
    smoothing: Fraction = 0.0

    def resolve(self, first: type[Head] | None = None) -> Head:
        """The head that it stands for. The task may name the one to try `first`."""
        keys = {key.name: getattr(self, key.name) for key in fields(self) if getattr(self, key.name) != key.default}
        if self.weights is None and self.encoding.predicts not in ("classes", "labels"):
            del keys["weights"]
        kinds: list[type[Head]] = [Point, Quantiles, Classes, Labels, Tokens]
        suited = [kind for kind in (first, *kinds) if kind and kind.predicts == self.encoding.predicts]
        for kind in suited:
            if keys.keys() <= {key.name for key in fields(kind)}:
                return kind(**keys)
        nearest = max(suited, key=lambda kind: (kind is Quantiles) == ("quantiles" in keys))
        unknown = min(keys.keys() - {key.name for key in fields(nearest)})
        instead = ", or use task=classification" if unknown in ("weights", "smoothing") and Point in suited else ""
        raise UserError(
            f"head.{unknown} is no key of head={nearest.__name__.lower()}, and this task ({self.encoding.task}) "
            f"predicts {self.encoding.predicts}. Leave it out{instead}."
        )
