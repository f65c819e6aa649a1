import io
from types import SimpleNamespace

import numpy as np

from seqexp.data.dataset import Dataset, Sequence
from seqexp.tasks import Classification, NextStep
from seqexp.tasks.figures import MAX_POINTS

NOT_MATH = r"$\broken{$"


def drawn(dataset, task, predict):
    task = task.fitted(dataset)
    predictor = SimpleNamespace(
        head=SimpleNamespace(point=lambda outputs: outputs),
        windows=lambda sequences: ((window, predict(window)) for window in task.scoring_windows(sequences)),
    )
    figure = task.figure(predictor, dataset.train, "test")
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure


def test_the_confusion_matrix_has_the_truth_in_rows_and_names_as_plain_text():
    train = [Sequence("0", np.zeros((3, 1)), np.array([[label]])) for label in (NOT_MATH, "b", "b")]
    axes = drawn(Dataset(train), Classification(), lambda window: np.ones((*window.valid.shape, 2)) * [1, 0]).axes[0]
    assert {text.get_position(): text.get_text() for text in axes.texts} == {(0, 0): "1", (0, 1): "2"}
    assert [label.get_text() for label in axes.get_yticklabels()] == [NOT_MATH, "b"]


def test_predictions_are_drawn_against_the_truth_in_the_datas_units_from_a_bounded_sample():
    ramp = 10.0 * np.arange(6000)
    dataset = Dataset([Sequence("0", ramp[:, None])], features=(NOT_MATH,))
    scatter, trace = drawn(dataset, NextStep(horizon=2), lambda window: window.targets + 1).axes
    truth, prediction = scatter.collections[0].get_offsets().T
    assert len(truth) == MAX_POINTS and truth.max() > 59_000
    np.testing.assert_allclose(prediction - truth, ramp.std(), rtol=1e-5)
    np.testing.assert_allclose(trace.lines[0].get_xydata()[:2], [[2, 20], [3, 30]], atol=0.01)
