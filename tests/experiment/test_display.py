from seqexp.experiment import display


def test_a_long_horizons_metrics_fit_a_screen_under_the_users_own_names(monkeypatch):
    shown = []
    monkeypatch.setattr(display.log, "info", shown.append)
    by_lead = {f"test/{metric}_lead/{lead}": 1.0 for metric in ("rmse", "mae") for lead in range(1, 97)}
    display.show_metrics(
        {"test/rmse": 2.0, "test/rmse/T __C_": 3.0, "test/rmse/rain": 1.0} | by_lead, ("T (°C)", "rain")
    )
    lines = shown[0].strip().splitlines()
    assert len(lines) == 5 and lines[2].startswith("rmse/T (°C) ") and lines[-1].startswith("192 more rows")
