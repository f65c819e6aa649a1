"""Spans of tagged words, such as names or phrases, scored as the CoNLL shared tasks' `conlleval` does."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from seqexp.base.plain_text import metric_names

_TAG = re.compile(r"([BIES])|([BIESLU])[-_](.+)")
"""L and U are BILOU's names for E and S."""
METRICS = ("span_f1", "span_precision", "span_recall")


class Span(NamedTuple):
    """The words from `start` up to `stop`, which is not among them."""

    kind: str
    start: int
    stop: int


def mark_spans(tags: Iterable[object]) -> bool:
    """Whether these are the tags of a scheme such as BIO or BIOES."""
    inside = {str(tag) for tag in tags} - {"O"}
    return bool(inside) and all(map(_TAG.fullmatch, inside))


def spans_of(tags: Iterable[object]) -> list[Span]:
    """The spans of one sentence. An I or E tag that continues no span of its kind begins one."""
    spans: list[Span] = []
    open_kind = None
    for position, tag in enumerate(tags):
        found = _TAG.fullmatch(str(tag))
        if not found:
            open_kind = None
            continue
        prefix, kind = found[1] or found[2], found[3] or ""
        if prefix in "IEL" and kind == open_kind:
            spans[-1] = spans[-1]._replace(stop=position + 1)
        else:
            spans.append(Span(kind, position, position + 1))
        open_kind = kind if prefix in "BI" else None
    return spans


@dataclass
class SpanCounts:
    """The true, the predicted and the rightly predicted spans of many sentences, by their kind."""

    true: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)

    def add(self, true_tags: Iterable[object], predicted_tags: Iterable[object]) -> None:
        """Count in one sentence. A span is right only with its kind and both its ends."""
        true, predicted = set(spans_of(true_tags)), set(spans_of(predicted_tags))
        self.true.update(span.kind for span in true)
        self.predicted.update(span.kind for span in predicted)
        self.right.update(span.kind for span in true & predicted)

    def metrics(self) -> dict[str, float]:
        """The `METRICS` over all spans, and each kind's F1 as `span_f1/KIND`."""
        true, predicted, right = self.true.total(), self.predicted.total(), self.right.total()
        metrics = {
            "span_f1": 2 * right / max(true + predicted, 1),
            "span_precision": right / max(predicted, 1),
            "span_recall": right / max(true, 1),
        }
        kinds = tuple(sorted(filter(None, self.true + self.predicted)))
        for kind, name in zip(kinds, metric_names(kinds), strict=True):
            metrics[f"span_f1/{name}"] = 2 * self.right[kind] / (self.true[kind] + self.predicted[kind])
        return metrics
