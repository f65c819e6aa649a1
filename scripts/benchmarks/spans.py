"""Check `span_f1` against seqeval, which needs an environment of its own.

    python scripts/benchmarks/spans.py PEER_PYTHON [predictions.csv ...]

It scores random, mostly ill-formed tags of several schemes, and each table that `predict` wrote for a tagged file.
"""

from __future__ import annotations

import csv
import json
import random
import subprocess
import sys
from itertools import groupby

from seqexp.tasks.language.spans import METRICS, SpanCounts

PEER = """
import json, sys
from seqeval.metrics import f1_score, precision_score, recall_score
scores = (f1_score, precision_score, recall_score)
print(json.dumps([[score(*case, zero_division=0) for score in scores] for case in json.load(sys.stdin)]))
"""
Case = tuple[list[list[str]], list[list[str]]]
"""The true tags of some sentences, and the predicted ones."""


def random_case(prefixes: str, rng: random.Random) -> Case:
    tags = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "creative-work"))]
    true = [rng.choices(tags, k=rng.randint(1, 12)) for _ in range(20)]
    return true, [[tag if rng.random() < 0.7 else rng.choice(tags) for tag in sentence] for sentence in true]


def predicted_case(path: str) -> Case:
    with open(path, newline="", encoding="utf-8") as file:
        sentences = [list(rows) for _, rows in groupby(csv.DictReader(file), key=lambda row: row["id"])]
    true, predicted = ([[row[column] for row in rows] for rows in sentences] for column in ("actual", "tag"))
    return true, predicted


def own_scores(case: Case) -> list[float]:
    counts = SpanCounts()
    for true, predicted in zip(*case, strict=True):
        counts.add(true, predicted)
    return [counts.metrics()[name] for name in METRICS]


def main(peer: str, *tables: str) -> None:
    rng = random.Random(0)
    cases = [random_case(prefixes, rng) for prefixes in ("I", "BI", "IE", "BIES") for _ in range(100)]
    cases += map(predicted_case, tables)
    answer = subprocess.run([peer, "-c", PEER], input=json.dumps(cases), stdout=subprocess.PIPE, text=True, check=True)
    pairs = list(zip(map(own_scores, cases), json.loads(answer.stdout), strict=True))
    for table, (ours, theirs) in zip(tables, pairs[len(pairs) - len(tables) :], strict=True):
        print(f"{table}: span_f1 {ours[0]:.6f}, seqeval {theirs[0]:.6f}")
    difference = max(abs(one - other) for ours, theirs in pairs for one, other in zip(ours, theirs, strict=True))
    print(f"The largest difference in {len(cases)} cases: {difference:.1e}")
    sys.exit(difference > 1e-12)


if __name__ == "__main__":
    main(*sys.argv[1:])
