"""Cluster seven public sets and three kinds of sine without their labels, and print the table of docs/activations.md.

    python scripts/benchmarks/clusters.py FOLDER
    python scripts/benchmarks/clusters.py FOLDER --k-shape

FOLDER holds NAME/NAME_TRAIN.ts and NAME/NAME_TEST.ts for each set, as datasets/data in the aeon package does.
--k-shape scores tslearn's k-Shape instead. It needs tslearn and not seqexp, so it can run in another environment.
"""

from __future__ import annotations

import argparse
import logging
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

PUBLIC = (
    "JapaneseVowels",
    "BasicMotions",
    "GunPoint",
    "PickupGestureWiimoteZ",
    "ArrowHead",
    "ItalyPowerDemand",
    "OSULeaf",
)
Labelled = tuple[list[np.ndarray], list[str]]


def sines(seed: int) -> Labelled:
    """300 noisy sines of three periods, with any phase, 60 to 139 steps, and amplitudes from 0.5 to 2."""
    rng, periods, series = np.random.default_rng(seed), [8, 16, 32] * 100, []
    for period in periods:
        steps = np.arange(rng.integers(60, 140))
        wave = rng.uniform(0.5, 2) * np.sin(2 * np.pi * (steps / period + rng.random()))
        series.append((wave + rng.normal(0, 0.1, len(steps)))[:, None])
    return series, list(map(str, periods))


def public(folder: Path, name: str) -> Labelled:
    """A set's training and test series together."""
    series, labels = [], []
    for part in ("TRAIN", "TEST"):
        for line in (folder / name / f"{name}_{part}.ts").read_text("utf-8").partition("@data")[2].split():
            *columns, label = line.split(":")
            series.append(np.array([column.split(",") for column in columns], float).T)
            labels.append(label)
    return series, labels


def by_gates(series: list[np.ndarray], labels: list[str], seed: int) -> dict[str, float]:
    """The default model and analysis; then the same profiles, and a summary with no model, at the true count."""
    import seqexp
    from seqexp.analysis.clustering import Clusterer, raw_summaries

    model = seqexp.load(seqexp.fit([f"seed={seed}", "tracking.figures=false"], train=series).run_id)
    report = seqexp.analyze_run(model, series)
    scores = {
        "count": report.metrics["clusters/count"],
        "defaults": adjusted_rand_score(labels, report.clusters.cluster),
    }
    summaries = raw_summaries(report.findings.sequences, model.encoding.input_scale)
    count = len(set(labels))
    for name, points in {"true count": report.findings.points, "mean and deviation": summaries}.items():
        scores[name] = adjusted_rand_score(labels, Clusterer(points, count, 0).assignments(count))
    return scores


def by_k_shape(series: list[np.ndarray], labels: list[str], seed: int) -> dict[str, float]:
    """At the true count. It takes standardised series of one length, so each is resampled to the median."""
    from tslearn.clustering import KShape
    from tslearn.preprocessing import TimeSeriesResampler, TimeSeriesScalerMeanVariance
    from tslearn.utils import to_time_series_dataset

    resampler = TimeSeriesResampler(int(np.median([len(one) for one in series])))
    scaled = TimeSeriesScalerMeanVariance().fit_transform(resampler.fit_transform(to_time_series_dataset(series)))
    return {"k-Shape": adjusted_rand_score(labels, KShape(len(set(labels)), random_state=seed).fit_predict(scaled))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--k-shape", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    method = by_k_shape if arguments.k_shape else by_gates
    rows = []
    with tempfile.TemporaryDirectory() as store:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{store}/mlflow.db"
        for seed in range(arguments.seeds):
            for name in ("Sines", *PUBLIC):
                series, labels = sines(seed) if name == "Sines" else public(arguments.folder, name)
                scores = method(series, labels, seed)
                print(f"{name}, seed {seed}:", *(f"{key} {value:.3f}" for key, value in scores.items()), flush=True)
                rows.append({"set": name, "series": len(series), "groups": len(set(labels))} | scores)
    table = pd.DataFrame(rows).groupby("set", sort=False).mean()
    table.loc["Mean of the public sets"] = table.loc[list(PUBLIC)].mean()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
