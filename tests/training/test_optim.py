import pytest

from seqexp.training.optim import SGD


def test_the_tutorials_schedule_halves_from_the_fifth_epoch():
    optim = SGD(lr=1, schedule="exponential", decay=0.5, flat_epochs=4)
    assert [optim.rate(0, epoch, 0, 100) for epoch in range(7)] == [1, 1, 1, 1, 0.5, 0.25, 0.125]


def test_the_linear_schedule_warms_up_holds_and_falls():
    optim = SGD(lr=2, schedule="linear", warmup=0.2, cooldown=0.5)
    expected = [1, 2, 2, 2, 2, 2, 1.6, 1.2, 0.8, 0.4, 0.4]
    assert [optim.rate(step, 0, 0, 10) for step in range(11)] == pytest.approx(expected)


def test_without_a_length_the_rate_is_constant():
    assert {SGD(lr=2, warmup=0.2).rate(step, 0, 0, None) for step in (0, 5, 5000)} == {2}


def test_the_cosine_schedule_warms_up_falls_along_half_a_wave_and_stays_at_its_last_rate():
    optim = SGD(lr=2, schedule="cosine", warmup=0.25)
    expected = [1, 2, 2, 1 + 3**0.5 / 2, 1.5, 1, 0.5, 1 - 3**0.5 / 2, 1 - 3**0.5 / 2]
    assert [optim.rate(step, 0, 0, 8) for step in range(9)] == pytest.approx(expected)
