import numpy as np
import pytest

from seqexp.data import Dataset, Sequence
from seqexp.errors import UserError
from seqexp.tasks import NextStep


def test_a_target_that_is_not_read_is_forecast_from_its_last_value_or_else_from_the_last_row():
    values, labels = np.zeros((9, 1)), np.arange(9.0)[:, None]
    task = NextStep().fitted(Dataset([Sequence("", values, labels)], label_names=("y",), forecast=("y",)))
    given = [None, labels * np.nan, np.where(labels < 5, labels, np.nan)]
    wanted = task.origins([Sequence("", values, own) for own in given], "last")
    assert [one.steps for one in wanted] == [[8], [8], [4]]


def test_known_inputs_are_refused_and_swap_in_no_other_model():
    dataset = Dataset([Sequence("", np.zeros((9, 2)))], features=("y", "promo"), known=("promo",))
    with pytest.raises(UserError, match="task=forecast"):
        NextStep().fit(dataset)
