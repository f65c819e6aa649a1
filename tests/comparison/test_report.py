"""report.html in a browser, for a real search with 12 ranked trials, a pruned one and a failed one."""

from itertools import combinations

import pytest

TINY = ("+exp=regimes", "data.sequences=30", "model.hidden=8", "trainer.max_steps=12")
RATES = ",".join(f"{0.004 * number:g}" for number in range(1, 13))
LABELS = "[...figure.querySelectorAll('text')].filter(text => /^\\(?\\d+\\)?$/.test(text.textContent))"


@pytest.fixture(scope="module")
def report(module_workspace):
    search = ("-m", *TINY, "trainer.objective=loss", "trainer.validate_steps=4", "tracking.sweep=twelve")
    module_workspace.train(*search, f"optim.lr={RATES}", "search.trials=12", "search.prune=false")
    module_workspace.train(*search, f"optim.lr={RATES},1e-9,1e38", "search.trials=14")
    compared = module_workspace.command("compare", "sweep=twelve")
    unranked = compared.result["unranked"]
    assert len(compared.result["groups"]) == 12
    assert [sum(len(group[kind]) for group in unranked) for kind in ("pruned", "failed")] == [1, 1]
    return compared


@pytest.fixture(scope="module", params=[390, 1280])
def page(request, browser, report):
    page, trouble = browser.new_page(viewport={"width": request.param, "height": 800}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda asked: asked.url.endswith("/report.html") or trouble.append(asked.url))
    page.goto((report.folder / "report.html").as_uri())
    yield page
    page.close()
    assert not trouble


def test_nothing_lies_beyond_the_edge_of_the_screen_or_needs_scrolling_sideways(page):
    beyond = "cells => cells.filter(cell => cell.getBoundingClientRect().right > innerWidth).length"
    assert page.eval_on_selector_all("th, td, li, pre, figure", beyond) == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_each_row_has_its_rank_its_name_and_a_look_that_differs_by_more_than_colour(page, report):
    names = [" ".join(name.split()) for name in page.locator("tbody th").all_inner_texts()]
    rates = [group["settings"]["optim.lr"] for group in report.result["groups"]]
    assert names[:12] == [f"{rank} optim.lr={rate}" for rank, rate in enumerate(rates, 1)]
    shapes = """keys => keys.map(key => key.querySelector('defs path').getAttribute('d')
        + key.querySelector('g > path').style.strokeDasharray)"""
    assert len(set(page.eval_on_selector_all("tbody .key", shapes)[:13])) == 13


@pytest.mark.parametrize("metric", ["valid/loss", "train/loss"])
def test_each_curve_ends_in_its_rank_and_no_rank_covers_another(page, metric):
    boxes = f"figure => {LABELS}.map(text => [text.textContent, text.getBoundingClientRect().toJSON()])"
    found = page.locator(f'figure[aria-label="{metric} by step"]').evaluate(boxes)
    edge = max(box["left"] for _, box in found)
    labels = {text: box for text, box in found if box["left"] > edge - 1}
    assert labels.keys() == {item.split()[0] for item in page.locator(".legend li").all_inner_texts()}
    assert len(labels) == 13 and labels.keys() > {str(rank) for rank in range(1, 13)}
    assert all(abs(one["top"] - other["top"]) > 0.8 * one["height"] for one, other in combinations(labels.values(), 2))


def test_the_failed_trial_is_listed_with_its_reason(page):
    assert "diverged" in page.locator("li", has_text="optim.lr=1e+38").inner_text()
