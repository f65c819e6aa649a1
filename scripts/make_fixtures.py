"""Store tiny runs in the current format, under tests/fixtures/. A run that is there already is never made again.

    python scripts/make_fixtures.py

Each is stopped in mid-epoch. `expected.json` holds its scores then, and those of the same run had it gone on.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import tempfile
from pathlib import Path

import seqexp
from seqexp.runs.format import CONFIG, FORMAT, MANIFEST, UNCOMMITTED

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / f"format_{FORMAT}"
TINY = ["model.hidden=4", "batching.size=2", "batching.window=4", "optim.lr=0.03", "tracking.figures=false"]
FORECAST = ["+exp=forecast", "task.horizon=2", "optim.total_steps=30", "trainer.validate_steps=5"]
PUMPS = ["data.train=table.csv", "data.id=pump", "data.time=hour"]
SHOPS = ["data.train=shops.csv", "data.id=shop", "data.time=hour", "data.categories=[kind]"]
RUNS = {
    "text": ["data=text", "data.train=text.txt", "cell=lstm", "model.tied=true", "model.dropout=0.1", "carry=random"],
    "table": ["data=table", *PUMPS, "carry.initial=learned"],
    "forecast": [*FORECAST, *PUMPS, "data.known=[load]", "block=residual", "cell=min_gru"],
    "promotion": [*FORECAST, *SHOPS, "data.target=sold", "data.known=[promo]", "cell._target_=own.Doubled"],
    "classifier": ["data=table", *SHOPS, "task=classification", "data.target=promo", "head.weights=balanced"],
}
OWN_CELL = """from seqexp.nn.cells import GRU


class Doubled(GRU):
    def project(self, inputs, product):
        return 2 * super().project(inputs, product)
"""


def data_files() -> dict[str, str]:
    hours = [(name, hour, math.sin(hour / 2 + ord(name))) for name in "abc" for hour in range(30)]
    pumps = [f"{pump},{hour},{wave:.3f},{hour % 5}" for pump, hour, wave in hours]
    shops = [
        f"{shop},{hour},{(20 + wave) * (1 + (hour % 5 == 0)):.2f},{'no' if hour % 5 else 'yes'},{kind}"
        for shop, hour, wave in hours
        for kind in ["mall" if shop == "a" else "kiosk"]
    ]
    return {
        "text.txt": "the cat sat\nthe dog ran off\n" * 12,
        "table.csv": "\n".join(["pump,hour,flow,load", *pumps, ""]),
        "shops.csv": "\n".join(["shop,hour,sold,promo,kind", *shops, ""]),
    }


def store(name: str) -> None:
    stopped, longer = (seqexp.fit([*TINY, *RUNS[name], f"trainer.max_steps={steps}"]) for steps in (15, 30))
    copy = shutil.copytree(Path("mlartifacts", stopped.run_id, "artifacts"), FIXTURES / name)
    (copy / UNCOMMITTED).unlink(missing_ok=True)
    for path in (*copy.rglob(CONFIG), *copy.rglob(MANIFEST)):  # relative, to hold wherever the tests run
        path.write_text(path.read_text().replace(os.getcwd(), "."))
    expected = {"stopped": stopped.metrics["test/loss"], "longer": longer.metrics["test/loss"]}
    (copy / "expected.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("own.py").write_text(OWN_CELL)
        for name, text in data_files().items():
            if not (FIXTURES / name).exists():
                (FIXTURES / name).write_text(text)
            shutil.copy(FIXTURES / name, name)
        for name in RUNS:
            if not (FIXTURES / name).exists():
                store(name)


if __name__ == "__main__":
    main()
