"""transformers' layers in plain PyTorch, in the shapes of seqexp's cells. Each includes its output projection."""

from torch import nn
from transformers import Mamba2Config, Qwen3NextConfig, RecurrentGemmaConfig, xLSTMConfig
from transformers.models.mamba2.modeling_mamba2 import Mamba2Mixer
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet
from transformers.models.recurrent_gemma.modeling_recurrent_gemma import RecurrentGemmaRecurrentBlock
from transformers.models.xlstm.modeling_xlstm import xLSTMLayer


def gated_delta(width: int, heads: int) -> nn.Module:
    counts = {"linear_num_key_heads": heads, "linear_num_value_heads": heads}
    sizes = {"linear_key_head_dim": width // heads, "linear_value_head_dim": width // heads}
    return Qwen3NextGatedDeltaNet(Qwen3NextConfig(hidden_size=width, **counts, **sizes), 0)


def mamba2(width: int, heads: int, chunk: int = 32) -> nn.Module:
    sizes = {"head_dim": width // heads, "state_size": width // heads, "chunk_size": chunk}
    return Mamba2Mixer(Mamba2Config(hidden_size=width, num_heads=heads, expand=1, n_groups=1, **sizes), 0)


def rg_lru(width: int, heads: int) -> nn.Module:
    config = RecurrentGemmaConfig(hidden_size=width, lru_width=width, num_attention_heads=heads)
    return RecurrentGemmaRecurrentBlock(config, 0)


def mlstm(width: int, heads: int) -> nn.Module:
    return xLSTMLayer(xLSTMConfig(hidden_size=width, num_heads=heads, mode="train", autocast_kernel_dtype="float32"))
