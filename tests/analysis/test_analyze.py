"""The command, its clusters, and its page in Chromium."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, silhouette_score

import seqexp
from seqexp.analysis import explorer, findings

MARKUP = "</script><b>"
FORGETFUL = """
from seqexp.nn import GRU

class Forgetful(GRU):
    def step(self, projected, state, product):
        step = super().step(projected, state, product)
        hidden = step.output - step.gates["update"] * state[0]
        return step._replace(output=hidden, state=(hidden,))
"""
SMALL = ("model.hidden=8", "batching.size=4", "batching.window=10", "trainer.epochs=1")


@pytest.fixture(scope="module")
def space(module_workspace):
    return module_workspace


@pytest.fixture(scope="module")
def regimes(space):
    return f"run={space.train('+exp=regimes').run_id}"


@pytest.fixture(scope="module")
def machines(space):
    """A classifier of two layers whose ids, labels and columns are markup and formulas."""
    rng, ids = np.random.default_rng(0), [MARKUP, "=1+1", *"abcdefghij"]
    parts = [
        pd.DataFrame({"id": name, f"x{MARKUP}": rng.normal(size=66 + n), "y": 1.0, "kind": [MARKUP, "@b"][n % 2]})
        for n, name in enumerate(ids)
    ]
    frame = pd.concat(parts)
    frame.to_csv(space.folder / "machines.csv", index=False)
    table = ("data=table", "data.train=machines.csv", "data.id=id", "data.target=kind", "task=classification")
    splits = ("data.valid_share=0.25", "data.test_share=0.25", f"data.features=[x{MARKUP},y]")
    run = space.train(*table, *splits, *SMALL, "model.layers=2", "carry=stateless", f"tracking.name={MARKUP}").run_id
    return run, frame, space.command("analyze", f"run={run}", "split=all", "clusters=2")


def test_a_next_step_model_finds_the_regimes_that_raw_statistics_miss(space, regimes):
    done = space.command("analyze", regimes)
    metrics, table = done.metrics, pd.read_csv(done.folder / "clusters.csv")
    assert metrics["clusters/count"] == 3 and metrics["clusters/ari"] >= 0.9 and metrics["clusters/baseline_ari"] < 0.3
    assert metrics["clusters/ari"] == pytest.approx(adjusted_rand_score(table["label"], table["cluster"]))
    counts = pd.read_csv(done.folder / "counts.csv", index_col="clusters")
    assert len(table) == 600 and counts.index.tolist() == list(range(2, 17))
    assert counts.loc[3].to_dict() == pytest.approx(
        {key: metrics[f"clusters/{key}"] for key in ("silhouette", "stability")}
    )
    assert not re.search("labels|clusters|task=next_step", " ".join(done.result["notes"]))
    held_out = space.command("analyze", regimes, "split=test", "pool=mean")
    assert (held_out.folder / "context.csv").read_bytes() == (done.folder / "context.csv").read_bytes()
    stored, table = np.load(held_out.folder / "activations.npz"), pd.read_csv(held_out.folder / "clusters.csv")
    joined = np.hstack([stored[f"mean/layer0/{gate}"] for gate in ("reset", "update", "candidate")])
    silhouette = silhouette_score(joined, table["cluster"])
    assert len(table) == 60 and held_out.metrics["clusters/silhouette"] == pytest.approx(silhouette, abs=1e-4)
    logged = space.artifacts(done.run_id) / "analysis" / "all"
    for name in ("activations.npz", "clusters.csv", "counts.csv", "units.csv", "explorer.html"):
        assert (logged / name).read_bytes() == (done.folder / name).read_bytes()
    assert space.client.get_run(done.run_id).data.metrics["clusters/ari"] == held_out.metrics["clusters/ari"]


@pytest.mark.parametrize("seed", range(3))
def test_sines_of_unlike_amplitudes_cluster_by_period_with_no_key(space, seed):
    rng, periods = np.random.default_rng(seed), np.tile([8, 16, 32], 100)[:, None]
    waves = rng.uniform(0.5, 2, (300, 1)) * np.sin(2 * np.pi * (np.arange(80) / periods + rng.random((300, 1))))
    np.save(space.folder / f"sines{seed}.npy", (waves + rng.normal(0, 0.05, waves.shape))[..., None])
    run = space.train("data=npy", f"data.train=sines{seed}.npy", f"seed={seed}").run_id
    found = seqexp.analyze_run(seqexp.load(run, space.uri)).clusters
    assert adjusted_rand_score(periods[:, 0], found["cluster"]) >= 0.95


def test_a_subclass_of_our_gru_trains_by_its_own_step(space):
    space.write("mine/cell/forgetful.yaml", "_target_: forgetful.Forgetful\n")
    space.write("mine/forgetful.py", FORGETFUL)
    run = space.train("--config-dir", "mine", "+exp=regimes", "data.sequences=20", "cell=forgetful", *SMALL).run_id
    gates = seqexp.load(run, space.uri, trust=True).activations(np.ones((1, 6, 1)))[0]
    np.testing.assert_allclose(
        gates["layer0/hidden"], (1 - gates["layer0/update"]) * gates["layer0/candidate"], atol=1e-6
    )
    assert "format=saved_model" in space.refusal("export", f"run={run}", "format=onnx", "trust=true")


def test_pool_and_gates_choose_what_is_clustered(space, regimes):
    done = space.command("analyze", regimes, "split=valid", "pool=last", "gates=[hidden]", "clusters=4")
    points = np.load(done.folder / "activations.npz")["last/layer0/hidden"]
    table = pd.read_csv(done.folder / "clusters.csv")
    assert done.metrics["clusters/silhouette"] == pytest.approx(silhouette_score(points, table["cluster"]), abs=1e-4)
    assert table["cluster"].nunique() == 4 and "clusters" in done.result["notes"][0]


def test_japanese_vowels_cluster_by_speaker(space, shared_data):
    files = (
        f"data.{name}={shared_data}/japanese_vowels/JapaneseVowels_{name.upper()}.ts" for name in ("train", "test")
    )
    done = space.command("analyze", f"run={space.train('+exp=vowels', *files).run_id}", "clusters=9")
    assert done.metrics["clusters/ari"] >= 0.9
    assert 0.85 <= done.metrics["clusters/baseline_ari"] < done.metrics["clusters/ari"]  # k-means reaches 0.85


def test_japanese_vowels_cluster_by_speaker_without_their_labels(space, shared_data):
    files = [shared_data / f"japanese_vowels/JapaneseVowels_{name}.ts" for name in ("TRAIN", "TEST")]
    lines = [line.split(":") for file in files for line in file.read_text().partition("@data")[2].split()]
    series = [np.array([column.split(",") for column in line[:-1]], float).T for line in lines]
    model = seqexp.load(
        seqexp.fit([f"tracking.uri={space.uri}", "tracking.figures=false"], train=series).run_id, space.uri
    )
    found = seqexp.analyze_run(model, series).clusters
    assert adjusted_rand_score([line[-1] for line in lines], found["cluster"]) >= 0.85


def test_series_that_were_split_in_time_are_clustered_whole(space, machines):
    frame = machines[1].assign(t=machines[1].index)
    frame.to_csv(space.folder / "timed.csv", index=False)
    keys = ("data=table", "data.train=timed.csv", "data.id=id", "data.time=t", f"data.features=[x{MARKUP}]")
    model = seqexp.load(space.train(*keys, "data.split=time", *SMALL).run_id, space.uri)
    stored, given = seqexp.analyze_run(model, lags=10), seqexp.analyze_run(model, frame, lags=10)
    assert dict(stored.clusters[["id", "length"]].values) == frame.groupby("id").size().to_dict()
    order, name = pd.Index(given.clusters["id"]).get_indexer(stored.clusters["id"]), "mean/layer0/update"
    np.testing.assert_allclose(stored.activations[name], given.activations[name][order], atol=1e-5)


def test_a_classifier_is_clustered_at_its_last_layer_and_step_and_its_ids_stay_text(machines):
    done = machines[2]
    assert "last/layer1/reset+update+candidate" in done.out and any("labels" in note for note in done.result["notes"])
    table = pd.read_csv(done.folder / "clusters.csv")
    assert list(table) == ["id", "length", "cluster", "label"] and table["length"].tolist() == list(range(66, 78))
    assert table["id"][:2].tolist() == [MARKUP, "'=1+1"] and table["label"][:2].tolist() == [MARKUP, "'@b"]


def test_an_agreement_with_a_single_label_is_said_to_mean_nothing(space, machines):
    run, frame, done = machines
    alike = frame[frame["kind"] == "@b"]
    notes = " ".join(seqexp.analyze_run(seqexp.load(run, space.uri), alike, clusters=2).notes)
    assert "clusters/ari" in notes and "clusters/ari" not in " ".join(done.result["notes"])


def test_the_notes_name_the_keys_for_whole_sequences_and_for_gates_that_cluster(space):
    np.save(space.folder / "one.npy", np.sin(np.arange(200.0)))
    forecaster = ("data=npy", "data.train=one.npy", "task.horizon=2", "trainer.refit=false", "trainer.validations=1")
    run = f"run={space.train(*forecaster, *SMALL).run_id}"
    cut_in_time = " ".join(space.command("analyze", run, "lags=10").result["notes"])
    whole = " ".join(space.command("analyze", run, "lags=10", "split=all").result["notes"])
    assert "split=all" in cut_in_time and "split=all" not in whole
    assert "task=next_step" in cut_in_time and "task=next_step" in whole


def test_too_many_sequences_are_sampled_and_a_sample_beyond_the_memory_is_refused(space, regimes, monkeypatch):
    numbers_each = 2 * 4 * 32 + 32 * 33 + 32  # 2 pools of 4 gates, 2 triangles, and each unit's evenness
    monkeypatch.setattr(findings, "MAX_BYTES", 25 * 4 * numbers_each)
    model = seqexp.load(regimes[4:], space.uri)
    part, whole = (seqexp.analyze_run(model, split="test", clusters=3, **keys) for keys in ({}, {"sample": 60}))
    assert (len(part.clusters), len(whole.clusters)) == (25, 60)
    assert "sample=60" in part.notes[0] and "sample=" not in str(whole)
    kept, name = whole.clusters.id.isin(part.clusters.id), "mean/layer0/update"
    np.testing.assert_allclose(part.activations[name], whole.activations[name][kept], atol=1e-5)
    monkeypatch.setattr(findings, "_COPIES", 10**9)
    assert "sample=" in space.refusal("analyze", regimes, "sample=60")


def test_bad_keys_get_a_clear_error(space, regimes):
    assert "clusters=601" in space.refusal("analyze", regimes, "clusters=601")
    assert "reset, update, candidate, hidden" in space.refusal("analyze", regimes, "gates=forget")
    assert "layer=1" in space.refusal("analyze", regimes, "layer=1")
    assert "clusters=0" in space.refusal("analyze", regimes, "clusters=0")
    assert "split=test" in space.refusal("analyze", regimes, "split=test", "input=a.npy")
    np.save(space.folder / "wide.npy", np.zeros((3, 5, 2)))
    assert "2 features" in space.refusal("analyze", regimes, "input=wide.npy")


@pytest.fixture
def opened(browser):
    """Opens a command's page. Nothing may reach the console, and only the file itself may be asked for."""
    page, trouble = browser.new_page(viewport={"width": 1300, "height": 1100}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: "/explorer.html" in request.url or trouble.append(request.url))

    def open_page(done, width=1300):
        page.set_viewport_size({"width": width, "height": 1100})
        page.goto((done.folder / "explorer.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not trouble


def shown(page):
    """The gate, value, layer, unit and step in the tip."""
    found = re.match(r"(\w+) = (\S+)\s+(\w+), unit (\d+)\s+step (\d+)", page.inner_text("#tip"))
    return f"{found[3]}/{found[1]}", float(found[2]), int(found[4]), int(found[5])


def test_the_page_shows_the_gates_of_the_clicked_sequence(space, machines, opened):
    run, frame, done = machines
    gates, page = seqexp.load(run, space.uri).activations(frame)[0], opened(done)
    page.locator(f'circle[data-id="{MARKUP}"]').click(force=True)
    page.select_option("#layer", "layer0")
    page.get_by_role("button", name="candidate").click()
    page.get_by_role("button", name="label").click()
    heat = page.locator(".row.chosen canvas")
    heat.click(position={"x": heat.bounding_box()["width"] * 20.5 / 66, "y": 60})
    heat.hover(position={"x": heat.bounding_box()["width"] * 30.5 / 66, "y": 60})
    name, value, unit, step = shown(page)
    assert (name, step, str(unit)) == ("layer0/candidate", 30, page.input_value("#unit"))
    assert value == pytest.approx(gates[name][step, unit], abs=6e-4) and "after a reset" in page.inner_text("#tip")
    assert page.input_value("#sequence") == page.inner_text("h1") == MARKUP
    assert MARKUP in page.inner_text("#legend") and f"x{MARKUP}" in page.inner_text("#rows")
    assert page.locator("script").count() == 2 and page.is_hidden("#sampling")


def test_another_count_that_fits_is_printed_and_can_be_chosen_in_the_page(space, regimes, opened):
    done = space.command("analyze", regimes, "split=test", "clusters=2")
    assert re.search(r"^3 +0\.\d\d +[01]\.\d\d$", done.out, re.MULTILINE)
    page = opened(done)

    def colours():
        dots = page.locator("circle[data-id]").evaluate_all(
            "all => all.map(one => [one.dataset.id, one.getAttribute('fill')])"
        )
        return pd.DataFrame(dots, columns=["id", "colour"])

    assert colours()["colour"].nunique() == 2
    page.select_option("#cluster", "1")
    page.locator("#count").get_by_role("button", name="3", exact=True).click()
    assert page.is_hidden("#members")
    page.select_option("#cluster", "2")
    page.reload()
    dots = colours()
    assert adjusted_rand_score(dots["id"].astype(int) % 3, dots["colour"]) == 1  # the three waves take turns
    assert page.locator("#metrics dd").first.inner_text() == "3"
    assert len({int(name) % 3 for name in page.locator("#members button").all_inner_texts()}) == 1


def test_each_steps_own_label_stands_above_its_gates(space, machines, opened):
    frame = machines[1]
    changing = frame.assign(kind=np.where(frame.index % 20 == 10, MARKUP, "@b"))
    changing.to_csv(space.folder / "changing.csv", index=False)
    keys = ("data=table", "data.train=changing.csv", "data.id=id", "data.target=kind", "task=classification")
    space.train(*keys, *SMALL)
    page = opened(space.command("analyze", "run=last", "input=changing.csv", "clusters=2", "lags=10"))
    page.select_option("#sequence", MARKUP)
    row = page.locator('canvas[data-name="the labels"]')
    for step, label in ((30, MARKUP), (31, "@b")):
        row.hover(position={"x": row.bounding_box()["width"] * (step + 0.5) / 66, "y": 10})
        assert f"kind = {label}" in page.inner_text("#tip")


def test_saturation_is_told_for_all_sequences_and_for_the_steps_shown(space, regimes, opened):
    waves = np.arange(4.0)[:, None, None] * np.sin(np.arange(60) / 3)[:, None]
    np.save(space.folder / "waves.npy", waves)
    page = opened(space.command("analyze", regimes, "input=waves.npy"))
    page.select_option("#sequence", "0")
    gates = np.array([found["layer0/candidate"] for found in seqexp.load(regimes[4:], space.uri).activations(waves)])
    high = gates > 0.9
    unit = int(np.argmax(high.mean((0, 1)) - high[0].mean(0)))
    page.select_option("#unit", str(unit))
    page.get_by_role("button", name="candidate").click()
    told = re.search(r"Over all.* above 0.9 on (\d+)%. In the steps shown: \d+% and (\d+)%", page.inner_text("#memory"))
    assert int(told[1]) == pytest.approx(100 * high[..., unit].mean(), abs=0.6) and int(told[1]) > 10
    assert int(told[2]) == pytest.approx(100 * high[0, :, unit].mean(), abs=0.6) == 0


def test_sequences_share_each_axis_and_the_map_has_one_scale(space, regimes, opened):
    waves = np.arange(1.0, 7)[:, None, None] * np.sin(np.pi * np.arange(40) / 4)[:, None]
    np.save(space.folder / "amplitudes.npy", waves)
    done = space.command("analyze", regimes, "input=amplitudes.npy", "pool=mean", "gates=update", "clusters=2")
    page = opened(done)
    axis, colours = page.locator('.row:has([data-name="an input"]) .axis span'), page.locator(".scale span")
    page.select_option("#sequence", "5")
    largest = colours.all_inner_texts()
    page.select_option("#sequence", "1")
    assert axis.all_inner_texts() == ["6", "0", "-6"] and colours.all_inner_texts() == largest
    page.check("#fitted")
    page.reload()
    assert axis.all_inner_texts() == ["2", "0", "-2"]

    places = "all => all.map(one => [one.cx.baseVal.value, one.cy.baseVal.value])"
    drawn = page.locator("circle[data-id]").evaluate_all(places)
    gates = np.load(done.folder / "activations.npz")["mean/layer0/update"]
    stretch = pdist(drawn) / pdist(PCA(2).fit_transform(gates))
    assert stretch == pytest.approx(stretch[0], rel=0.01)


@pytest.mark.parametrize("width", [1300, 390])
def test_a_click_moves_no_heat_map_and_no_number_breaks(machines, opened, width):
    page = opened(machines[2], width)
    places = "all => all.map(one => [one.dataset.name, one.getBoundingClientRect().top + scrollY, one.height])"
    before = page.locator("canvas").evaluate_all(places)
    page.locator('canvas[data-name="hidden"]').click()
    assert page.inner_text(".row.chosen b") == "hidden" and page.locator("canvas").evaluate_all(places) == before
    page.locator('canvas[data-name="reset"]').click()
    assert page.locator('.row:has([data-name="the unit"]) .axis span').all_inner_texts() == ["1", "0.5", "0"]
    heights = page.locator("#metrics dd").evaluate_all("all => all.map(one => one.offsetHeight)")
    assert len(heights) == 5 and max(heights) < 30 and page.evaluate("document.documentElement.scrollWidth") == width


def test_a_cluster_is_listed_the_steps_zoom_and_a_reload_keeps_it_all(space, machines, opened):
    run, frame, done = machines
    page, model = opened(done), seqexp.load(run, space.uri)
    table = pd.read_csv(done.folder / "clusters.csv").replace("'=1+1", "=1+1")
    cluster = table.cluster[0]
    page.select_option("#cluster", str(cluster))
    assert page.locator("#members button").all_inner_texts() == table.id[table.cluster == cluster].tolist()
    page.locator("#members button").first.click()
    page.select_option("#layer", "layer0")
    page.select_option("#unit", "3")
    page.get_by_role("button", name="reset").click()
    page.fill("#zoom", "100")
    page.fill("#along", "1000")
    before = page.inner_text("main")
    page.reload()
    assert page.inner_text("main") == before and page.inner_text("#span") == "steps 58 to 65"
    curve = page.locator('canvas[data-name="the unit"]')
    curve.hover(position={"x": curve.bounding_box()["width"] * 2.5 / 8, "y": 20})
    expected = model.activations(frame)[0]["layer0/reset"][60, 3]
    assert shown(page) == ("layer0/reset", pytest.approx(expected, abs=6e-4), 3, 60)
    assert "after a reset" in page.inner_text("#tip")
    page.goto(page.url.partition("#")[0] + "#layer=constructor&unit=99&zoom=-5&sequence=a")
    page.reload()
    assert page.inner_text("#span") and page.input_value("#sequence") == "a"


def test_the_page_colours_a_text_by_a_unit_and_says_that_it_is_a_sample(space, opened, monkeypatch):
    lines = [" ".join([MARKUP, *["word"] * count, "/* style */"]) for count in range(120, 126)]
    space.write("lines.txt", "\n\n".join(lines))
    run = space.train("data=text", "data.train=lines.txt", *SMALL).run_id
    space.write("new.txt", "\n\n".join(f"{line} {MARKUP}" for line in lines))
    monkeypatch.setattr(explorer, "MAX_VALUES", 15_000)
    page = opened(space.command("analyze", f"run={run}", "input=new.txt"))
    assert re.search(r"3 of the 6 sequences.*last 100 steps", page.inner_text("#sampling"))
    before, closed = page.input_value("#sequence"), page.locator("circle.closed").first
    for event in ("mousemove", "click"):  # by event, for another dot may lie on top
        closed.dispatch_event(event)
    assert re.match(rf"sequence {closed.get_attribute('data-id')}\s.*Not in the sample", page.inner_text("#tip"), re.S)
    assert page.input_value("#sequence") == before
    page.select_option("#unit", "5")
    word = page.locator("#text span").last
    word.hover()
    name, value, unit, step = shown(page)
    line = lines[int(page.input_value("#sequence")) // 2]
    expected = seqexp.load(run, space.uri).activations([f"{line} {MARKUP}"] * 4)[0]["layer0/update"]
    assert (word.inner_text(), name, unit, step) == (MARKUP, "layer0/update", 5, len(expected) - 1)
    assert value == pytest.approx(expected[-1, 5], abs=6e-4)
