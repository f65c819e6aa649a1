"""The tables and curves that `compare` writes for a paper."""

import csv
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from seqexp.comparison.axes import log_scale_if_wide
from seqexp.comparison.figures import band, centred
from seqexp.comparison.ranking import _mean_and_std
from seqexp.comparison.tables import as_latex
from seqexp.tracking.store import TRAINING_TAG


@pytest.fixture(scope="module")
def here(module_workspace):
    return module_workspace


@pytest.fixture
def saved_figures(monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *to, **how: (figures.append(f), save(f, *to, **how)))
    return figures


def test_a_band_spans_the_runs_that_have_come_so_far():
    steps, mean, low, high = band([{10: 1.0, 30: 3.0}, {10: 3.0, 20: 6.0}])
    assert np.array([steps, mean, low, high]).tolist() == [[10, 20, 30], [2, 4, 3], [1, 2, 3], [3, 6, 3]]


def test_a_training_point_stands_in_the_middle_of_the_steps_that_it_averages():
    assert centred({100: 5.0, 200: 4.0, 230: 3.0}) == {50: 5.0, 150: 4.0, 215: 3.0}


def test_one_diverged_seed_moves_neither_the_axes_nor_its_groups_curve(here, log_run, saved_figures):
    for cell, scores in (("gru", (10, 11, 12)), ("lstm", (14, 15, 1e12))):
        for seed, score in enumerate(scores):
            log_run("diverged", score, {"cell": cell, "seed": seed}, more={"valid/rmse": score})
    here.command("compare", "sweep=diverged", "x=cell")
    curves, by_cell, paper, scaling = (axes for figure in saved_figures for axes in figure.axes)
    for axes in (curves, by_cell, paper, scaling):
        bottom, top = axes.get_ylim()
        assert 9 < bottom < 10 and 15 < top < 16 and "1e+12" in axes.get_title("right")
    assert sorted(line.get_ydata()[-1] for line in curves.lines) == [11, 15]


@pytest.mark.parametrize(("low", "high"), [(5.1, 21), (1.1, 30), (110, 900), (0.011, 9), (3, 1e12)])
def test_a_log_axis_has_several_numbers(low, high):
    axes = Figure(figsize=(3.9, 3.2)).subplots()
    axes.plot([low, high])
    log_scale_if_wide(axes.yaxis, [low, high])
    assert axes.get_yscale() == "log" and 3 <= sum(low <= tick <= high for tick in axes.get_yticks()) <= 10


def test_a_ranking_by_one_columns_metric_has_curves_and_the_runs_own_baselines(here, saved_figures):
    np.save(here.folder / "two.npy", np.random.default_rng(0).normal(size=(20, 12, 2)).cumsum(axis=1))
    run = here.train("data=npy", "data.train=two.npy", "model.hidden=4", "trainer.max_steps=3")
    compared = here.command("compare", f"runs=[{run.run_id}]", "metric=valid/rmse/f1")
    valid, train = saved_figures[-1].axes
    assert (valid.get_ylabel(), train.get_ylabel()) == ("valid/rmse", "train/rmse")
    assert valid.lines[0].get_ydata()[-1] == pytest.approx(run.metrics["valid/rmse"])
    (baseline,) = compared.result["simple_baselines"]
    strongest = min(run.metrics[f"test/baseline/{name}"] for name in ("last_value", "ridge"))
    assert (baseline["score"], baseline["beaten"]) == (pytest.approx(strongest), False)


@pytest.mark.parametrize(("weights", "baselines"), [("null", ["majority"]), ("balanced", [])])
def test_a_classifier_with_class_weights_is_not_held_against_the_majority(here, weights, baselines):
    here.write("kinds.csv", "id,x,kind\n" + "".join(f"{n // 4},{n % 7},{'ab'[n % 12 < 4]}\n" for n in range(240)))
    data = ("data=table", "data.train=kinds.csv", "data.id=id", "data.target=kind", "task=classification")
    run = here.train(*data, f"head.weights={weights}", "model.hidden=4", "trainer.max_steps=1")
    compared = here.command("compare", f"runs=[{run.run_id}]")
    assert [baseline["name"] for baseline in compared.result["simple_baselines"]] == baselines


NAMES = ["=1+1", '[a]*_^~\\input{x}%&#$<>|"', "Größe in °C, 温度 😀 é\u0301 þ", "a\n\n\\end{tabular}\x00", "W" * 5000]


@pytest.fixture(scope="module")
def odd_names(here, log_run):
    for place, name in enumerate(NAMES):
        log_run("names", place + 1 / 3, {"data.target": name}, precision="bfloat16" if place else "float32")
    return here.command("compare", "sweep=names", "baseline=data.target==1+1")


def test_unequal_precisions_are_warned_of(odd_names):
    assert any("trainer.precision" in warning and "bfloat16" in warning for warning in odd_names.result["warnings"])


def test_the_csv_has_whole_numbers_and_no_formula(odd_names):
    with (odd_names.folder / "table.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["data.target"] for row in rows] == ["'=1+1", *NAMES[1:]]
    assert (rows[1]["rank"], float(rows[1]["mean"]), rows[1]["low"]) == ("2", 1 + 1 / 3, "")


@pytest.mark.parametrize(
    ("mean", "std", "shown"), [(104.472, 6.54, "104.5 ± 6.5"), (0.37975, 0.027, "0.380 ± 0.027"), (2, 0.0, "2 ± 0")]
)
def test_a_mean_has_as_many_decimals_as_its_standard_deviation(mean, std, shown):
    assert _mean_and_std(SimpleNamespace(mean=lambda _: mean, std=lambda _: std), "rmse", []) == shown


def test_the_papers_column_has_one_count_of_decimals_unless_a_standard_deviation_would_vanish(here, log_run):
    for cell, mean, std in (("a", 160, 0.7), ("b", 170, 1.2), ("c", 180, 0.5), ("d", 190, 0.002), ("e", 900, 40)):
        for seed in range(3):
            log_run("places", mean + (seed - 1) * std, {"cell": cell, "seed": seed})
    lines = (here.command("compare", "sweep=places", "baseline=cell=a").folder / "table.tex").read_text().splitlines()
    header, *rows = (line.replace(r"$\pm$", "±").split(" & ") for line in lines if " & " in line)
    assert [row[1] for row in rows] == [
        *("160.00 ± 0.70", "170.00 ± 1.20", "180.00 ± 0.50", "190.000 ± 0.002", "900.00 ± 40.00")
    ]
    assert header[1:3] == ["valid rmse", r"difference (95\%)"] and "valid/rmse" in lines[0]
    low, high = stats.ttest_ind([168.8, 170, 171.2], [159.3, 160, 160.7], equal_var=False).confidence_interval(
        1 - 0.05 / 4
    )
    assert rows[1][2] == f"+10.00 ({low:.2f} to {high:.2f})"


def test_noisy_groups_round_neither_the_leaders_nor_a_small_difference_away(here, log_run):
    for cell, mean, std in (("a", 160.6, 1.3), ("b", 160.63, 1.4), ("c", 230, 30), ("d", 400, 100), ("e", 2e30, 1e30)):
        for seed in range(3):
            log_run("noisy", mean + (seed - 1) * std, {"cell": cell, "seed": seed})
    shown = here.command("compare", "sweep=noisy", "baseline=cell=a").out
    assert all(cell in shown for cell in ("160.6 ± 1.3", "400.0 ± 100.0", "+0.03 (", "2e+30 ± 1e+30", "+2e+30 ("))


def test_latex_prints_a_name_and_does_not_obey_it():
    assert as_latex("a_b & 5% \\x é 温") == r"a\_b \& 5\% \textbackslash{}x \'{e} {[U+6E29]}"


def typeset(folder, body):
    """What pdflatex says of an article."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    paper = rf"\documentclass{{article}}\usepackage{{graphicx}}\begin{{document}}{body}\end{{document}}"
    (folder / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_a_table_of_cells_fits_the_width_of_an_article(here, log_run):
    for cell, rate, best in (("lstm", 0.01, 160.4), ("mogrifier", 0.005, 174.4)):
        for seed in range(3):
            settings = {"cell": cell, "optim.lr": rate, "seed": seed}
            log_run("wide", best + seed, settings, name="perplexity", size=499_297)
    compared = here.command("compare", "sweep=wide", "baseline=cell=lstm")
    assert "Overfull" not in typeset(compared.folder, r"\noindent\input{table.tex}")


def test_the_table_and_the_figure_compile_whatever_the_names_hold(odd_names):
    typeset(odd_names.folder, r"\input{table.tex}\includegraphics[width=9cm]{curves.pdf}")
    figure = (odd_names.folder / "curves.pdf").read_bytes()
    assert b"/Subtype /Image" not in figure and b"/Type3" not in figure


def test_the_table_of_a_tuned_comparison_fits_a_page_and_the_terminal_names_each_rows_run(here, log_run):
    for cell, score in (("layer_norm_lstm", 164.5), ("dynamic_gru_v2", 192.1), ("lstm", 160.4)):
        for rate, seed in ((0.005, 0), (0.005, 1), (0.005, 2), (0.01, 0)):
            log_run("paper", score + seed + rate, {"cell": cell, "optim.lr": rate, "seed": seed})
    outcome = here.command("compare", "sweep=paper", "baseline=cell=lstm")
    assert all(group["runs"][0][:8] in outcome.out for group in outcome.result["groups"])
    printed = typeset(outcome.folder, r"\setbox0\hbox{\input{table.tex}}\typeout{wide \the\wd0}")
    assert float(printed.partition("wide ")[2].partition("pt")[0]) < 6.5 * 72.27


def test_the_papers_legend_names_the_settings_once_and_gives_each_groups_values(here, log_run, saved_figures):
    for score, cell, hidden in ((2, "gru", 16), (1, "lstm", 32)):
        log_run("legend", score, {"cell": cell, "model.hidden": hidden})
    here.command("compare", "sweep=legend")
    (legend,) = (legend for figure in saved_figures for legend in figure.legends)
    assert legend.get_title().get_text() == "cell, model.hidden"
    assert [text.get_text() for text in legend.get_texts()] == ["1:  lstm, 32", "2:  gru, 16"]


@pytest.mark.parametrize(
    ("varied", "along", "ends"), [("batching.window=2,8", "targets seen", [24, 96]), ("cell=gru,lstm", "step", [3, 3])]
)
def test_larger_steps_are_a_larger_budget_and_are_drawn_by_targets(here, saved_figures, varied, along, ends):
    tiny = ("+exp=regimes", "data.sequences=30", "model.hidden=8", "batching.size=4", "trainer.max_steps=3")
    here.train("-m", *tiny, varied, f"tracking.sweep={along}")
    warnings = here.command("compare", f"sweep={along}").result["warnings"]
    budgets = [re.findall(r"\d+", warning) for warning in warnings if "trainer.max_targets" in warning]
    assert budgets == ([] if along == "step" else [["24", "96"]])
    valid = saved_figures[-1].axes[0]
    assert valid.get_xlabel() == along
    assert sorted(x for line in valid.lines for x in line.get_xdata()[-1:]) == ends


@pytest.fixture(scope="module")
def sizes(log_run):
    """The LSTM's best rate is another at each width."""
    scores = {("gru", 8): (5, 9), ("gru", 32): (3, 9), ("lstm", 8): (4, 9), ("lstm", 32): (9, 1)}
    for (cell, hidden), by_rate in scores.items():
        for rate, score in zip((0.1, 0.2), by_rate, strict=True):
            for seed in (0, 1):
                settings = {"cell": cell, "model.hidden": hidden, "optim.lr": rate, "seed": seed}
                more = {"model/state_size": hidden * (2 if cell == "lstm" else 1), "speed/training_seconds": hidden / 4}
                log_run("scaling", score + seed, settings, size=hidden * len(cell), more=more)
    return "sweep=scaling", "tune=optim.lr"


@pytest.mark.parametrize(
    ("x", "of_lstm", "of_gru"),
    [
        ("parameters", [32, 128], [24, 96]),
        ("state_size", [16, 64], [8, 32]),
        ("seconds", [2, 8], [2, 8]),
        ("model.hidden", [8, 32], [8, 32]),
    ],
)
def test_a_scaling_line_joins_a_cells_sizes_each_at_its_best_rate(here, sizes, saved_figures, x, of_lstm, of_gru):
    outcome = here.command("compare", *sizes, f"x={x}")
    axes = saved_figures[-1].axes[0]
    drawn = [(list(line.get_xdata()), list(line.get_ydata())) for line in axes.lines]
    assert drawn == [(of_lstm, [4.5, 1.5]), (of_gru, [5.5, 3.5])]
    assert [text.get_text() for text in saved_figures[-1].legends[0].get_texts()] == ["cell=lstm", "cell=gru"]
    assert outcome.result["scaling"][0]["points"][1] == {"x": of_lstm[1], "mean": 1.5, "low": 1, "high": 2}
    assert (outcome.folder / "scaling.pdf").read_bytes().startswith(b"%PDF")


def test_scaling_takes_a_key_of_names_and_refuses_what_no_run_has(here, sizes, odd_names):
    lines = here.command("compare", *sizes, "x=cell").result["scaling"]
    assert [[(point["x"], point["mean"]) for point in line["points"]] for line in lines] == [
        [("gru", 3.5), ("lstm", 1.5)],
        [("gru", 5.5), ("lstm", 4.5)],
    ]
    assert "model.hidden" in here.refusal("compare", *sizes, "x=model.hiden")
    assert "x=state_size" in here.refusal("compare", "sweep=names", "x=state_size")


def test_a_mix_of_cells_is_named_without_the_keys_that_follow_from_it(here, log_run):
    for score, cells in enumerate((["lstm"], ["gru", "lstm"])):
        settings = {"model.cells": cells, "cell": "+".join(cells)} | {f"cells.{cell}.convolution": 0 for cell in cells}
        log_run("mixes", score, settings, command=f"train model.cells=[{','.join(cells)}]", **{TRAINING_TAG: "3"})
    groups = here.command("compare", "sweep=mixes", "baseline=cell=lstm").result["groups"]
    assert [group["settings"] for group in groups] == [{"model.cells": ["lstm"]}, {"model.cells": ["gru", "lstm"]}]
