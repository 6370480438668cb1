"""The settings of a model. They are flat, as overrides spell them, and the family makes layers of them."""

import math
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
    activation: Literal["swiglu", "gelu", "squared_relu", "clamped_quick_geglu"] = "swiglu"
    norm: Literal["rmsnorm", "layernorm"] = "rmsnorm"
    norm_eps: float = 1e-5
    qk_norm: bool = False
    bias: bool = False  # on every linear layer of a block
    qkv_bias: bool = False  # on the queries, keys and values alone
    position: Literal["rope", "learned", "none"] = "rope"
    max_positions: int | None = None
    rope_theta: Annotated[float, UNLIMITED] = 10_000.0
    rope_scaling_factor: float | None = None  # stretches the slow rotations, in the way of `rope_scaling`
    rope_scaling: Literal["llama3", "yarn", "longrope"] = "llama3"
    rope_low_freq_factor: float = 1.0
    rope_high_freq_factor: float = 4.0
    rope_original_positions: int = 8192
    longrope_short: tuple[str, ...] = ()  # each rotation's divisor, in a sequence within the original positions
    longrope_long: tuple[str, ...] = ()
    yarn_beta_fast: float = 32.0
    yarn_beta_slow: float = 1.0
    yarn_truncate: bool = True  # whether the ends of its ramp are rounded to whole features
    yarn_attention_factor: float | None = None  # `rotation_gain`, if it is not the usual one
    experts: int = 0
    top_k: int = 0
    expert_ffn: int = 0
    norm_topk_prob: bool = False
    aux_loss_coeff: float = 0.0
    router_score: Literal["softmax", "sigmoid"] = "softmax"
    router_expert_bias: bool = False  # added to the scores that choose, and moved each step to even the load
    router_groups: int = 1  # a token's experts come from the best `router_group_top_k` of these
    router_group_top_k: int = 1
    router_group_scores: int | None = None  # a group ranks by the sum of so many; by default its share of top_k
    router_scale: float = 1.0  # on the experts' weights
    moe_latent: int = 0  # the width at which routed experts take and give tokens, if not `hidden`
    shared_expert_ffn: int = 0  # one more expert, which every token passes through
    shared_expert_gate: bool = True  # whether a sigmoid gate weights it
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

    dense_first_layers: int = 0  # these have an MLP of `ffn`, and the others experts
    q_lora_rank: int = 0  # latent attention's, with the five below; 0 leaves its queries uncompressed
    kv_lora_rank: int = 0
    qk_rope_dim: int = 0  # the part of `head_dim` that RoPE turns, whose key all heads share
    qk_rope_interleaved: bool = True  # whether RoPE pairs neighbouring features, and not those of two halves
    v_head_dim: int = 0
    yarn_mscale: float = 0.0  # the scores grow by (1 + yarn_mscale x ln(rope_scaling_factor) / 10) squared

    sliding_window: int = 0  # the positions that a windowed layer sees, its own included
    attention_sinks: bool = False

    layer_pattern: str | None = None  # a letter a layer: M Mamba-2, * attention, - MLP, E experts
    mtp_pattern: str | None = None
    mamba_heads: int = 0
    mamba_head_dim: int = 0
    mamba_state: int = 0
    mamba_groups: int = 0
    mamba_conv_kernel: int = 0

    bench_seq_len: int = 4096
    bench_micro_batch: int = 1
    bench_lr: float = 3e-4

    source: str | None = None
    revision: str | None = None
    weights: Literal["random", "pretrained"] = "random"
    text_only: bool = False  # the text model of a checkpoint that also has a vision tower
    ignored: tuple[str, ...] = ()  # fields of its config.json that change no count, and that we do not follow
    proxy: bool = False  # set when an override changes the named model's shape

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def gated(self) -> bool:
        """Whether an MLP's first GEMM gives a gate beside its other half."""
        return self.activation in ("swiglu", "clamped_quick_geglu")

    @property
    def routed_width(self) -> int:
        """The features of a token on its way to and from the routed experts."""
        return self.moe_latent or self.hidden

    @property
    def group_scores(self) -> int:
        return self.router_group_scores or max(self.top_k // self.router_group_top_k, 1)

    @property
    def uses_yarn(self) -> bool:
        return self.position == "rope" and self.rope_scaling_factor is not None and self.rope_scaling == "yarn"

    @property
    def rotation_gain(self) -> float:
        """What YaRN or LongRoPE multiplies the cosines and sines by."""
        if self.rope_scaling_factor is None or self.rope_scaling == "llama3":
            return 1.0
        stretch, original = math.log(max(self.rope_scaling_factor, 1)), math.log(max(self.rope_original_positions, 2))
        return self.yarn_attention_factor or (1 + stretch / 10 if self.uses_yarn else math.sqrt(1 + stretch / original))

    @property
    def rotary_dim(self) -> int:
        return self.qk_rope_dim or int(self.head_dim * self.rotary_fraction)

    @property
    def gdn_key_width(self) -> int:
        return self.gdn_key_heads * self.gdn_key_head_dim

    @property
    def gdn_value_width(self) -> int:
        return self.gdn_value_heads * self.gdn_value_head_dim

    @property
    def gdn_layers(self) -> int:
        return self.layers - self.layers // self.full_attention_interval

    @property
    def mamba_layers(self) -> int:
        """With one for an MTP layer that has Mamba-2 for its mixer."""
        return ((self.layer_pattern or "")[: self.layers] + (self.mtp_pattern or "") * bool(self.mtp_layers)).count("M")

    def has_attention(self, layer: int) -> bool:
        return (layer + 1) % self.full_attention_interval == 0
