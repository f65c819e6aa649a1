"""A run, its export for training on the NPU, and what seqexp itself makes of the same steps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from seqexp.training.checkpoint import read_arrays
from seqexp.training.step import TrainStep

STEPS = 20
SMALL = ["cell=dynamic_gru_v2", "model.hidden=6", "batching.size=3", "batching.window=8"]
CASES = {
    # Resets in mid-window, every kind of dropout, and two epochs.
    "text": "data=text data.train=words.txt data.valid=words.txt data.test=words.txt carry=sentence model.layers=2 "
    "carry.initial=learned model.tied=true model.dropout=0.2 model.embedding_dropout=0.1 model.recurrent_dropout=0.2 "
    "model.activation_penalty=0.5 model.slowness_penalty=2 optim.lr=0.03 optim.weight_decay=0.1 optim.clip=1 seed=3",
    # Padding, missing values, and windows of drawn lengths.
    "forecast": "data=table data.train=log.csv data.id=id data.features=[x,y] task=next_step task.horizon=2 optim=sgd "
    "batching=packed batching.jitter=0.4 carry=random carry.burn_in=1 optim.lr=0.3 optim.normalize=targets "
    "optim.schedule=cosine optim.warmup=0.2 head.loss=huber",
    # Windows with no target, which only move the state.
    "classes": "data=table data.train=log.csv data.id=id data.features=[x,y] data.target=kind task=classification "
    "task.scored=last batching=lockstep model.dropout=0.2 model.dropout_mask=window optim.schedule=exponential "
    "optim.flat_epochs=0 optim.clip=null head.weights=[1,3,0.5]",
    "labels": "data=table data.train=log.csv data.id=id data.features=[x,y] data.target=[up,far] head=labels "
    "cell.gate_order=rzh carry=stateless head.weights=balanced",
    # Fewer lanes than batching.size.
    "mse": "data=table data.train=log.csv data.id=id data.features=[x] data.target=y task=regression batching=even "
    "batching.size=64 trainer.epochs=30",
    "mae": "data=table data.train=log.csv data.id=id data.features=[x] data.target=y task=regression head.loss=mae",
}


@dataclass
class Further:
    keys: list
    run_id: str
    folder: Path
    losses: list
    weights: dict

    def assert_followed_by(self, trained):
        trained = np.load(trained)
        assert len(self.losses) == STEPS
        np.testing.assert_allclose(trained["losses"], self.losses, rtol=0, atol=1e-4)
        for name, expected in self.weights.items():
            layer, _, own = name.partition("/")
            if own == "initial_hidden":
                found = trained["initial_state"][int(layer[-1]), 0]
            elif layer.startswith("layer"):
                r, z, h = np.split(trained[f"{layer}/dynamicgruv2/{own}"], 3, axis=-1)
                found = np.concatenate([r, z, h] if "cell.gate_order=rzh" in self.keys else [z, r, h], -1)
            else:
                found = trained[name]
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, err_msg=name)


def write_data(workspace):
    rng = np.random.default_rng(0)
    lines = (" ".join(rng.choice(["the", "cat", "sat", "café", "on", "a"], rng.integers(0, 7))) for _ in range(70))
    workspace.write("words.txt", "\n".join(lines) + "\n")
    rows = ["id,x,y,kind,up,far"]
    for series in range(14):
        for x in rng.normal(size=rng.integers(4, 30)).cumsum():
            y, up = ("", "") if rng.random() < 0.1 else (f"{x * x:.3f}", int(x > 0))
            rows.append(f"s{series},{x:.3f},{y},{'abc'[series % 3]},{up},{int(abs(x) > 2)}")
    workspace.write("log.csv", "\n".join(rows) + "\n")


def further(workspace, case):
    write_data(workspace)
    keys, losses, call = [*SMALL, *CASES[case].split()], [], TrainStep.__call__
    run_id = workspace.train(*keys, "trainer.max_steps=3").run_id
    workspace.command(
        "export", f"run={run_id}", "format=ascend", "gate_order=rzh", f"train_steps={STEPS}", f"output={case}"
    )

    def watched(self, batches, *rest):
        stepped = call(self, batches, *rest)
        losses.append(stepped.sums.get("loss", 0) / max(batches[0].window.scored.sum(), 1))
        return stepped

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainStep, "__call__", watched)
        again = workspace.train(
            *keys, f"init_from={run_id}", f"trainer.max_steps={STEPS}", f"optim.total_steps={STEPS}"
        )
    weights = read_arrays(workspace.artifacts(again.run_id) / "weights/last.npz")
    return Further(keys, run_id, workspace.folder / case, losses, weights)
