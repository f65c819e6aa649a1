from types import SimpleNamespace
from unittest.mock import Mock

from seqexp.experiment import display
from seqexp.training.loop import Report


def test_a_long_horizons_metrics_fit_a_screen_under_the_users_own_names(monkeypatch):
    shown = []
    monkeypatch.setattr(display.log, "info", shown.append)
    by_lead = {f"test/{metric}_lead/{lead}": 1.0 for metric in ("rmse", "mae") for lead in range(1, 97)}
    display.show_metrics(
        {"test/rmse": 2.0, "test/rmse/T __C_": 3.0, "test/rmse/rain": 1.0} | by_lead, ("T (°C)", "rain")
    )
    lines = shown[0].strip().splitlines()
    assert len(lines) == 5 and lines[2].startswith("rmse/T (°C) ") and lines[-1].startswith("192 more rows")


def test_the_time_left_does_not_count_compilation(monkeypatch):
    clock, lines = SimpleNamespace(now=0), []
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(display.log, "info", lines.append)
    loop = Mock(last_step=lambda: 100, train_metrics=dict, speed=dict)
    loop.progress = SimpleNamespace(step=0, epoch=0, windows=1, stages=[])
    loop.objective.name = "loss"
    shown = display.TrainingDisplay(loop)
    # A step takes a second. Compiling takes a minute: for two shapes, for the gate curves, and for validation.
    for step in range(1, 51):
        loop.progress.step, loop.step.compiled_now = step, step in (1, 7)
        clock.now += 61 if step in (1, 7, 10) else 1
        shown.show(Report({"train/loss": 1.0} if step % 10 == 0 else {}))
    clock.now += 60
    shown.show(Report(valid={"loss": 1.0}))
    assert lines[-1].endswith("0:00:50 left")
