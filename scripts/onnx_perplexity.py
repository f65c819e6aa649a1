"""The Penn Treebank test perplexity of a word-level ONNX export, in onnxruntime, window by window.

    python -m seqexp.export run=last format=onnx output=exported
    python scripts/onnx_perplexity.py exported

Only the text comes from seqexp. The rest is what any program would do with the exported files.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

from seqexp.data.sources.ptb import PennTreebank
from seqexp.formats.onnx_graph import libraries


def perplexity(folder: Path, text: str) -> float:
    about = json.loads((folder / "model.json").read_text())
    session = libraries()[1].InferenceSession(folder / "model.onnx")
    known = {token: index for index, token in enumerate(about["vocabulary"]["tokens"])}
    ids = np.array([known.get(word, known["<unk>"]) for word in text.replace("\n", " <eos> ").split()])
    state, loss = np.array(about["initial_state"], np.float32), 0.0
    for at in range(0, len(ids) - 1, about["window"]):
        window = ids[at : at + about["window"] + 1]
        logits, state = session.run(None, {"inputs": window[:-1, None], "state": state})
        loss += float(np.sum(logsumexp(logits[:, 0], axis=1) - logits[np.arange(len(logits)), 0, window[1:]]))
    return float(np.exp(loss / (len(ids) - 1)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    print(f"{perplexity(parser.parse_args().folder, PennTreebank().texts([])['test']):.5f}")
