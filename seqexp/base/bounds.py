"""Annotations for settings: number types, which `config.components.typed` checks, and marks for a key's role."""

from typing import Annotated

from annotated_types import Ge, Gt, Le, Lt

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Lt(1)]
Probability = Annotated[float, Ge(0), Le(1)]

NO_EFFECT = "no effect"
"""In `Annotated`: the key is no part of a trial's identity or of a compared group, and a resumed run may change it."""
LIMIT = "limit"
"""In `Annotated`: the key says when to stop. It tells trials apart, but a resumed run may raise it."""
