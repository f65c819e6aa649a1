"""The cells that PyTorch lacks, as its users would write them: one product for the inputs, then a loop."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

State = tuple[Tensor, ...]


class Unrolled(nn.Module):
    """One layer of an LSTM's kind, called as `nn.LSTM` is."""

    parts = 2

    def __init__(self, inputs: int, size: int, layers: int) -> None:
        super().__init__()
        assert layers == 1
        self.size, self.input, self.hidden = size, nn.Linear(inputs, 4 * size), nn.Linear(size, 4 * size, bias=False)

    def forward(self, inputs_TBF: Tensor, state: Any) -> tuple[Tensor, State]:
        state, outputs = state or (torch.zeros(inputs_TBF.shape[1], self.size),) * self.parts, []
        for projected in self.project(inputs_TBF).unbind():
            state = self.step(projected, *state)
            outputs.append(state[0])
        return torch.stack(outputs), state

    def project(self, inputs_TBF: Tensor) -> Tensor:
        return self.input(inputs_TBF)


def remember(sums: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    write, forget, candidate, output = sums.chunk(4, -1)
    return forget.sigmoid() * memory + write.sigmoid() * candidate.tanh(), output.sigmoid()


class LayerNormLSTM(Unrolled):
    def __init__(self, inputs: int, size: int, layers: int) -> None:
        super().__init__(inputs, size, layers)
        self.norms = nn.ModuleList(map(nn.LayerNorm, (4 * size, 4 * size, size)))

    def project(self, inputs_TBF: Tensor) -> Tensor:
        return self.norms[0](self.input(inputs_TBF))

    def step(self, projected: Tensor, hidden: Tensor, memory: Tensor) -> State:
        memory, output = remember(projected + self.norms[1](self.hidden(hidden)), memory)
        return output * self.norms[2](memory).tanh(), memory


class Mogrifier(Unrolled):
    def __init__(self, inputs: int, size: int, layers: int) -> None:
        super().__init__(inputs, size, layers)
        shapes = (size, inputs), (inputs, size)
        self.rounds = nn.ModuleList(nn.Linear(*shapes[turn % 2], bias=False) for turn in range(5))

    def project(self, inputs_TBF: Tensor) -> Tensor:
        return inputs_TBF

    def step(self, inputs: Tensor, hidden: Tensor, memory: Tensor) -> State:
        for turn, linear in enumerate(self.rounds):
            if turn % 2:
                hidden = hidden * 2 * linear(inputs).sigmoid()
            else:
                inputs = inputs * 2 * linear(hidden).sigmoid()
        memory, output = remember(self.input(inputs) + self.hidden(hidden), memory)
        return output * memory.tanh(), memory


class SLSTM(Unrolled):
    parts = 4

    def step(self, projected: Tensor, hidden: Tensor, memory: Tensor, normaliser: Tensor, stabiliser: Tensor) -> State:
        write, forget, candidate, output = (projected + self.hidden(hidden)).chunk(4, -1)
        held = stabiliser + nn.functional.logsigmoid(forget)
        stabiliser = torch.where(normaliser > 0, torch.maximum(held, write), write)
        write, kept = (write - stabiliser).exp(), (held - stabiliser).clamp(max=0).exp()
        memory, normaliser = kept * memory + write * candidate.tanh(), kept * normaliser + write
        return output.sigmoid() * memory / normaliser.clamp(min=1), memory, normaliser, stabiliser


CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "layer_norm_lstm": LayerNormLSTM, "mogrifier": Mogrifier, "slstm": SLSTM}
