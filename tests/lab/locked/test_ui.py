"""MLflow's own UI, in Chromium, from the link that seqexp prints."""

import re

import numpy as np
import pytest

from seqexp.tracking.server import free_port
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store

TRIALS = 11  # MLflow draws ten by default


@pytest.fixture
def server(workspace):
    port = free_port(0)
    process, _ = workspace.spawn("ui", f"port={port}")
    assert any(f":{port}/" in line for line in process.stdout), process.stderr.read()
    yield f"http://127.0.0.1:{port}"
    process.terminate()
    process.communicate()


def expect_all_curves(page):
    runs = "new Set(document.querySelector('.js-plotly-plot')?.data?.map(line => line.uuid))"
    page.wait_for_function(f"() => {runs}.size === {TRIALS}", polling=500)
    sections = page.get_by_test_id("experiment-view-compare-runs-section-header")
    assert [text.split("\n")[0] for text in sections.all_inner_texts()[:3]] == ["valid", "train", "Model metrics"]
    assert not page.get_by_role("link", name="another").count()


def test_a_sweeps_link_draws_every_trial_also_after_back_and_a_reload(workspace, server, browser):
    np.save(workspace.folder / "a.npy", np.sin(np.arange(200.0)))
    keys = ("data=npy", "data.train=a.npy", "model.hidden=4", "trainer.epochs=2", "tracking.sweep=s")
    sweep = workspace.command("train", "-m", *keys, f"seed=range({TRIALS})")
    link, best = sweep.out.split()[-1], workspace.client.get_run(sweep.result["best"]["run_id"]).info
    assert link.startswith(f"{server}/") and not list(workspace.artifacts(best.run_id).rglob(".*"))
    Store(TrackingSettings(uri=workspace.uri)).start("another", {})
    with browser.new_page(viewport={"width": 1200, "height": 800}, reduced_motion="reduce") as page:
        page.set_default_timeout(240_000)
        page.route(re.compile(rf"^(?!{server}/)http|/assistant/"), lambda route: route.abort())
        page.goto(link)
        expect_all_curves(page)

        first = page.locator('.ag-row[row-index="0"] a[href*="/runs/"]').first
        assert first.inner_text() == best.run_name
        first.click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("gates.png").first.wait_for()
        assert page.get_by_text("Model registry").count() and not page.get_by_text("Evaluation runs").count()
        while best.run_id in page.url:
            page.go_back()
        expect_all_curves(page)
        page.reload()
        expect_all_curves(page)

        page.get_by_placeholder("Search metric charts").fill("gates")
        page.locator('img[src^="blob:"]').nth(1).wait_for()
        assert not page.get_by_text(re.compile("No image logged at this step|model.hidden=")).count()
