"""What a run stores does not grow with its epochs or its validation data."""

from types import SimpleNamespace

import numpy as np
import pytest

from seqexp.experiment.figures import Figures


@pytest.mark.parametrize("steps_an_epoch", [1, 100, 5000])
def test_2000_epochs_get_a_few_dozen_figures_of_the_gates(steps_an_epoch):
    at, epochs = SimpleNamespace(epoch=0, step=0), []

    class Noted(Figures):
        def _show_gates(self):
            self.drawn_step = at.step
            epochs.append(at.epoch)

    figures = Noted(None, SimpleNamespace(progress=at), wanted=True)
    figures.at_the_start()
    for epoch in range(1, 2001):
        at.epoch, at.step = epoch, epoch * steps_an_epoch
        figures.after_stage()
    figures.at_the_end()
    assert epochs[:11] == list(range(11)) and epochs[-1] == 2000 and 20 < len(epochs) <= 35


def test_a_short_run_stores_three_copies_of_its_weights_and_a_sample_of_a_long_validation(workspace):
    train, valid = workspace.write("train.txt", "a b c\n" * 50), workspace.write("valid.txt", "a\n" * 6000)
    data = ("data=text", "data.level=word", f"data.train={train}", f"data.valid={valid}", "data.test_share=0")
    model = ("cell=lstm", "model.hidden=64", "model.layers=1", "batching.size=2", "batching.window=5")
    folder = workspace.artifacts(workspace.train(*data, *model, "trainer.max_steps=3").run_id)

    stored = np.load(folder / "activations.npz")
    line_bytes = 2 * 6 * 64 * 4  # the last and the mean of four gates and two states
    assert len(stored["ids"]) == len(stored["mean/layer0/forget"]) == 16 * 2**20 // line_bytes

    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["step-000000003.npz"]
    assert len({path.stat().st_ino for path in folder.rglob("*.npz") if path.name != "activations.npz"}) == 3
    assert (folder / "model/data/weights/best.npz").read_bytes() == (folder / "weights/best.npz").read_bytes()
