"""Spans and their F1, worked out by hand under conlleval's rules."""

import pytest

from seqexp.tasks.language.spans import SpanCounts, mark_spans, spans_of


@pytest.mark.parametrize(
    ("tags", "spans"),
    [
        ("B-PER I-PER O B-LOC", [("PER", 0, 2), ("LOC", 3, 4)]),
        ("B-PER B-PER I-PER", [("PER", 0, 1), ("PER", 1, 3)]),
        ("O I-PER I-PER", [("PER", 1, 3)]),
        ("B-PER I-LOC I-LOC", [("PER", 0, 1), ("LOC", 1, 3)]),
        ("B-PER O I-PER", [("PER", 0, 1), ("PER", 2, 3)]),
        ("B-ORG I-ORG E-ORG S-ORG", [("ORG", 0, 3), ("ORG", 3, 4)]),
        ("S-ORG I-ORG E-ORG E-ORG", [("ORG", 0, 1), ("ORG", 1, 3), ("ORG", 3, 4)]),
        ("B-ORG L-ORG U-ORG", [("ORG", 0, 2), ("ORG", 2, 3)]),
        ("B-creative-work I-creative-work", [("creative-work", 0, 2)]),
        ("B I O B", [("", 0, 2), ("", 3, 4)]),
        ("O O", []),
    ],
)
def test_tags_give_their_spans(tags, spans):
    assert spans_of(tags.split()) == spans


def test_a_span_is_right_only_with_its_kind_and_both_ends():
    counts = SpanCounts()
    counts.add(["B-PER", "I-PER", "O", "B-LOC"], ["B-PER", "O", "O", "B-LOC"])  # one end is wrong
    counts.add(["I-LOC", "O", "B-PER"], ["B-LOC", "B-ORG", "B-LOC"])  # one is made up, and one kind is wrong
    assert counts.metrics() == pytest.approx(
        {
            "span_precision": 2 / 5,
            "span_recall": 2 / 4,
            "span_f1": 4 / 9,
            "span_f1/LOC": 4 / 5,
            "span_f1/ORG": 0,
            "span_f1/PER": 0,
        }
    )


def test_parts_of_speech_mark_no_spans():
    assert mark_spans(["O", "B-NP", "I-NP"])
    assert not mark_spans(["NN", "IN", "SYM", "EX"])
