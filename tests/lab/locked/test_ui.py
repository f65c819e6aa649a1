"""MLflow's own UI, in Chromium, from the link that seqexp prints."""

import re

import numpy as np

from seqexp.tracking.charts import charts_link
from seqexp.tracking.server import serving
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store


def test_the_link_opens_on_a_sweeps_curves_with_a_figure_and_a_run_shows_its_files(workspace, browser):
    np.save(workspace.folder / "a.npy", np.sin(np.arange(200.0)))
    keys = ("data=npy", "data.train=a.npy", "model.hidden=4", "trainer.epochs=2", "tracking.sweep=s")
    run = workspace.command("train", *keys, "tracking.name=swept").run_id
    assert not list(workspace.artifacts(run).rglob(".*"))
    store = Store(TrackingSettings(uri=workspace.uri))
    store.start("another", {})
    with serving(store, None) as (server, _), browser.new_page(viewport={"width": 1500, "height": 1000}) as page:
        page.set_default_timeout(120_000)
        page.route(re.compile(rf"^(?!{server}/)http|/assistant/"), lambda route: route.abort())
        page.goto(charts_link(store.client, server, store.experiment_id(), "tags.sweep = 's'"))
        page.locator(".js-plotly-plot .js-line").first.wait_for(state="attached")
        sections = page.get_by_test_id("experiment-view-compare-runs-section-header")
        assert [text.split("\n")[0] for text in sections.all_inner_texts()[:3]] == ["valid", "train", "Model metrics"]
        assert not page.get_by_role("link", name="another").count()

        page.get_by_placeholder("Search metric charts").fill("gates")
        page.locator('img[src^="blob:"]').nth(1).wait_for()  # the gates and the fit
        assert not page.get_by_text(re.compile("No image logged at this step|model.hidden=")).count()

        page.get_by_role("link", name="swept").first.click()
        page.get_by_role("tab", name="Artifacts").wait_for()
        page.get_by_text("Model training", exact=True).click()
        page.goto(f"{server}/#/experiments/{store.experiment_id()}/runs/{run}/artifacts")
        page.get_by_text("gates.png").first.wait_for()
        assert page.get_by_text("Model registry").count() and not page.get_by_text("Evaluation runs").count()
