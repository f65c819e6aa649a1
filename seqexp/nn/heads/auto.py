"""`head=auto`."""

from dataclasses import dataclass, fields

from seqexp.base.bounds import Share
from seqexp.errors import UserError
from seqexp.nn.head import Head
from seqexp.nn.heads.classes import Classes, ClassWeights, Labels
from seqexp.nn.heads.numbers import Levels, Point, Quantiles
from seqexp.nn.heads.tokens import Tokens


@dataclass(frozen=True, kw_only=True)
class Auto(Point):
    """The first head that suits the task and has all the keys that are set.

    Args:
        quantiles: Setting it chooses `head=quantiles`, with these levels.
        weights: Handed to `head=classes` or `head=labels`.
        smoothing: Handed to `head=classes` or `head=labels`.
    """

    quantiles: Levels | None = None
    weights: ClassWeights = None
    smoothing: Share = 0.0

    def settled(self) -> Head:
        keys = {one.name: getattr(self, one.name) for one in fields(self) if getattr(self, one.name) != one.default}
        suited = [
            kind for kind in (Point, Quantiles, Classes, Labels, Tokens) if kind.predicts == self.encoding.predicts
        ]
        for kind in suited:
            if keys.keys() <= {one.name for one in fields(kind)}:
                return kind(**keys).settled()
        nearest = max(suited, key=lambda kind: (kind is Quantiles) == ("quantiles" in keys))
        odd = min(keys.keys() - {one.name for one in fields(nearest)})
        instead = ", or use task=classification" if odd in ("weights", "smoothing") and suited[0] is Point else ""
        raise UserError(
            f"head.{odd} is no key of head={nearest.__name__.lower()}, and this task ({self.encoding.task}) "
            f"predicts {self.encoding.predicts}. Leave it out{instead}."
        )
