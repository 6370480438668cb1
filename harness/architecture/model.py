"""The settings of a model. They are flat, as overrides spell them, and the family makes layers of them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from harness.bounds import OR_ZERO, UNLIMITED, Bounds


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    name: str
    family: str  # a file in families/
    layers: Annotated[int, Bounds(most=2048)]
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    ffn: int | None = None
    tied_embeddings: bool = False
    activation: Literal["swiglu", "gelu"] = "swiglu"
    norm: Literal["rmsnorm", "layernorm"] = "rmsnorm"
    norm_eps: float = 1e-5
    qk_norm: bool = False
    bias: bool = False  # on every linear layer of a block
    qkv_bias: bool = False  # on the queries, keys and values alone
    position: Literal["rope", "learned"] = "rope"
    max_positions: int | None = None
    rope_theta: Annotated[float, UNLIMITED] = 10_000.0
    rope_scaling_factor: float | None = None  # Llama 3's frequency scaling, with the three fields below
    rope_low_freq_factor: float = 1.0
    rope_high_freq_factor: float = 4.0
    rope_original_positions: int = 8192
    experts: int = 0
    top_k: int = 0
    expert_ffn: int = 0
    norm_topk_prob: bool = False
    aux_loss_coeff: float = 0.0
    shared_expert_ffn: int = 0  # one more expert, which every token passes through behind a sigmoid gate
    attention_output_gate: bool = False
    zero_centered_norm: bool = False
    rotary_fraction: float = 1.0
    full_attention_interval: int = 1  # every Nth layer has attention, and the others a gated DeltaNet
    gdn_key_heads: int = 0
    gdn_value_heads: int = 0
    gdn_key_head_dim: int = 0
    gdn_value_head_dim: int = 0
    gdn_conv_kernel: int = 0
    mtp_layers: Annotated[int, Bounds(zero=True, most=64)] = 0
    mtp_loss_scale: Annotated[float, OR_ZERO] = 0.1

    bench_seq_len: int = 4096
    bench_micro_batch: int = 1
    bench_lr: float = 3e-4

    source: str | None = None
    revision: str | None = None
    weights: Literal["random", "pretrained"] = "random"
    proxy: bool = False  # set when an override changes the named model's shape

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def rotary_dim(self) -> int:
        return int(self.head_dim * self.rotary_fraction)

    @property
    def gdn_key_width(self) -> int:
        return self.gdn_key_heads * self.gdn_key_head_dim

    @property
    def gdn_value_width(self) -> int:
        return self.gdn_value_heads * self.gdn_value_head_dim

    @property
    def gdn_layers(self) -> int:
        return self.layers - self.layers // self.full_attention_interval

    def has_attention(self, layer: int) -> bool:
        return (layer + 1) % self.full_attention_interval == 0
