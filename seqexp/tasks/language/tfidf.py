"""The baseline for labelled text: a linear model on the TF-IDF of its words and pairs of words."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.encoding import TargetKind
from seqexp.data.spelling import folded, split_words
from seqexp.tasks.task import Baseline

_MOST_TEXTS, _MOST_TERMS = 50_000, 200_000
"""Of the training data, so that the baseline stays quick beside the model."""


class Examples(NamedTuple):
    """N texts, and their [N] classes or [N,K] answers or numbers. A missing target is -1 or NaN."""

    texts: list[str]
    targets: np.ndarray


def baselines(predicts: TargetKind, train: Examples, test: Examples) -> list[Baseline]:
    """The accuracy of logistic regression or, for numbers, the RMSE of ridge regression."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    chosen = np.random.default_rng(0).permutation(len(train.texts))[:_MOST_TEXTS]
    terms = TfidfVectorizer(analyzer=_terms, sublinear_tf=True, max_features=_MOST_TERMS)
    train_NF, test_MF = terms.fit_transform([train.texts[at] for at in chosen]), terms.transform(test.texts)
    learned_NK, true_MK = (_as_floats(targets) for targets in (train.targets[chosen], test.targets))
    predicted_MK = np.stack([_predicted(predicts, train_NF, column, test_MF) for column in learned_NK.T], axis=1)
    errors = (predicted_MK - true_MK)[~np.isnan(true_MK)]
    if not len(errors):
        return []
    if predicts == "numbers":
        return [Baseline("tfidf_rmse", "rmse", float(np.sqrt(np.mean(errors**2))))]
    return [Baseline("tfidf", "accuracy", float(np.mean(errors == 0)))]


def _terms(text: str) -> list[str]:
    words = split_words(folded(text)) or [""]
    return words + [f"{first} {second}" for first, second in pairwise(words)]


def _as_floats(targets: np.ndarray) -> np.ndarray:
    """[N,K], with NaN for a missing target."""
    return np.where(targets < 0, np.nan, targets)[:, None] if targets.ndim == 1 else targets.astype(float)


def _predicted(predicts: TargetKind, train_NF: Any, targets_N: np.ndarray, test_MF: Any) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.multiclass import OneVsRestClassifier

    known_N = ~np.isnan(targets_N)
    values = np.unique(targets_N[known_N])
    if len(values) < 2:
        return np.full(test_MF.shape[0], values.sum())
    # One class at a time: all at once, the solver keeps some twenty numbers for each term and class.
    classifier = OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear", random_state=0))
    model = Ridge() if predicts == "numbers" else classifier
    return model.fit(train_NF[known_N], targets_N[known_N]).predict(test_MF)
