"""Turn NASA's C-MAPSS files (Saxena, Goebel, Simon and Eklund, 2008) into the tables of `+exp=turbofan`.

    python scripts/prepare_turbofan.py CMAPSSData turbofan
    python -m seqexp.train +exp=turbofan data.train=turbofan/train.csv data.test=turbofan/test.csv

`rul` is an engine's remaining life in cycles. In train.csv it is capped, for a young engine shows no wear.
In test.csv it is empty but for each engine's last row, where it is the uncapped truth.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

CAP = 125
COLUMNS = ["engine", "cycle", *(f"setting{n}" for n in range(1, 4)), *(f"sensor{n}" for n in range(1, 22))]


def read(file: Path, columns: list[str]) -> pd.DataFrame:
    try:
        table = pd.read_csv(file, sep=r"\s+", header=None)
    except ValueError as error:
        raise ValueError(f"{file} is not a C-MAPSS file: {error}") from None
    numeric = table.select_dtypes("number").dropna()
    if numeric.shape != table.shape or table.shape[1] != len(columns):
        raise ValueError(f"{file} is not a C-MAPSS file: each line should hold {len(columns)} numbers")
    return table.set_axis(columns, axis=1)


def prepare(source: Path, subset: str) -> dict[str, pd.DataFrame]:
    train, test = (read(source / f"{name}_{subset}.txt", COLUMNS) for name in ("train", "test"))
    truth = read(source / f"RUL_{subset}.txt", ["rul"]).rul
    train["rul"] = np.minimum(train.groupby("engine").cycle.transform("max") - train.cycle, CAP)
    last_rows = test.groupby("engine").cycle.idxmax()
    if len(last_rows) != len(truth):
        raise ValueError(f"RUL_{subset}.txt has {len(truth)} lines, and test_{subset}.txt has {len(last_rows)} engines")
    test["rul"] = truth.set_axis(last_rows).astype("Int64")
    return {"train": train, "test": test}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="the folder with train_FD001.txt, test_FD001.txt and RUL_FD001.txt")
    parser.add_argument("output", type=Path, help="the folder for train.csv and test.csv")
    parser.add_argument("--subset", default="FD001")
    arguments = parser.parse_args()
    try:
        for name, table in prepare(arguments.source, arguments.subset).items():
            arguments.output.mkdir(parents=True, exist_ok=True)
            table.to_csv(file := arguments.output / f"{name}.csv", index=False)
            print(f"Wrote {len(table):,} rows of {table.engine.nunique()} engines to {file}.")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
