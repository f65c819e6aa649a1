"""The tiny run that these tests disturb, and what they look at in it."""

import numpy as np

TEXT = "the cat sat\nthe dog ran off\n" * 30 + "the cat ran off\n" * 4
TINY = (
    *("data=text", "data.train=text.txt", "model.hidden=8", "model.dropout=0.2", "batching.size=2"),
    *("batching.window=4", "carry=random", "trainer.epochs=4", "trainer.checkpoint_steps=10"),
)


def essence(here, outcome, client=None):
    """All that a resumed run must share with an undisturbed one."""
    client, run_id = client or here.client, outcome.run_id
    found = {key: value for key, value in outcome.metrics.items() if not key.startswith("speed/")}
    for key in ("train/loss", "valid/loss", "gates/layer0/update/mean"):
        found[f"curve {key}"] = sorted((point.step, point.value) for point in client.get_metric_history(run_id, key))
    for name in ("best", "last"):
        with np.load(client.download_artifacts(run_id, f"weights/{name}.npz", str(outcome.folder))) as file:
            found[name] = file["checksum"].tobytes()
    return found


def without_curves(found):
    return {key: value for key, value in found.items() if not key.startswith("curve")}


def checkpoints(here, outcome):
    return sorted((here.artifacts(outcome.run_id) / "checkpoints").iterdir())


def status(here, outcome):
    assert outcome.result["status"] == here.client.get_run(outcome.run_id).info.status
    return outcome.result["status"]
