"""Store three tiny runs in the current format, under tests/fixtures/. Do so once for each new format.

    python scripts/make_fixtures.py

Each is stopped in mid-epoch. `expected.json` holds its scores then, and those of the same run had it gone on.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

import seqexp
from seqexp.runs.format import CONFIG, FORMAT, MANIFEST, UNCOMMITTED

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / f"format_{FORMAT}"
TINY = ["model.hidden=4", "batching.size=2", "batching.window=4", "optim.lr=0.03", "tracking.figures=false"]
RUNS = {
    "text": ["data=text", "data.train=text.txt", "cell=lstm", "model.tied=true", "model.dropout=0.1", "carry=random"],
    "table": ["data=table", "data.train=table.csv", "data.id=pump", "data.time=hour", "carry.initial=learned"],
    "forecast": [
        *("+exp=forecast", "data.train=table.csv", "data.id=pump", "data.time=hour", "data.known=[load]"),
        *("task.horizon=2", "optim.total_steps=30", "trainer.validate_steps=5", "block=residual", "cell=min_gru"),
    ],
}


def main() -> None:
    if FIXTURES.exists():
        sys.exit(f"{FIXTURES} exists. The runs of a released format are never made again.")
    FIXTURES.mkdir(parents=True)
    (FIXTURES / "text.txt").write_text("the cat sat\nthe dog ran off\n" * 12)
    rows = [f"{pump},{hour},{math.sin(hour / 2 + ord(pump)):.3f},{hour % 5}" for pump in "abc" for hour in range(30)]
    (FIXTURES / "table.csv").write_text("\n".join(["pump,hour,flow,load", *rows, ""]))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in ("text.txt", "table.csv"):
            shutil.copy(FIXTURES / name, name)
        for name, keys in RUNS.items():
            stopped, longer = (seqexp.fit([*TINY, *keys, f"trainer.max_steps={steps}"]) for steps in (15, 30))
            copy = shutil.copytree(Path("mlartifacts", stopped.run_id, "artifacts"), FIXTURES / name)
            (copy / UNCOMMITTED).unlink(missing_ok=True)
            for path in (*copy.rglob(CONFIG), *copy.rglob(MANIFEST)):  # relative, to hold wherever the tests run
                path.write_text(path.read_text().replace(os.getcwd(), "."))
            expected = {"stopped": stopped.metrics["test/loss"], "longer": longer.metrics["test/loss"]}
            (copy / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
