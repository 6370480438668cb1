"""Reading a Hugging Face config.json. What our decoder would compute differently is refused, by the field's name."""

import math
from collections.abc import Mapping
from typing import Any

Settings = dict[str, Any]  # fields of ModelSpec

_ONLY_SUPPORTED = {
    "hidden_act": "silu",
    "attention_dropout": 0,
    "use_sliding_window": False,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
}


class UnsupportedConfig(Exception):
    """The message names the field."""


class HfConfig:
    """Its fields, with those of RoPE beside the others. A null counts as absent."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if not isinstance(rope, dict):
            raise UnsupportedConfig("the RoPE parameters must be an object.")
        self.as_written = config
        self.stated = {key: value for key, value in {**config, **rope}.items() if value is not None}

    def read(self, key: str, kind: type, default: Any = None) -> Any:
        """Without a default it must be stated."""
        value = self.stated.get(key, default)
        if value is None:
            raise UnsupportedConfig(f"{key} is missing.")
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise UnsupportedConfig(f"{key} must be of type {kind.__name__}, not {value!r}.")
        return kind(value)

    def require(self, key: str, supported: Any) -> None:
        if self.stated.get(key, supported) != supported:
            raise UnsupportedConfig(f"{key}={self.stated[key]} is not supported; only {supported} is.")

    def decoder(self, **defaults: Any) -> Settings:
        """What families like Llama have in common. `defaults` are transformers' for this family, by field."""
        for key, supported in _ONLY_SUPPORTED.items():
            self.require(key, defaults.get(key, supported))
        if "partial_rotary_factor" not in defaults:
            self.require("partial_rotary_factor", 1)

        def read(key: str, kind: type, usual: Any = None) -> Any:
            return self.read(key, kind, defaults.get(key, usual))

        hidden, heads = read("hidden_size", int), read("num_attention_heads", int)
        positions = read("max_position_embeddings", int, 4096)
        return {
            "layers": read("num_hidden_layers", int),
            "hidden": hidden,
            "heads": heads,
            "kv_heads": read("num_key_value_heads", int),
            "head_dim": read("head_dim", int, hidden // max(heads, 1)),
            "vocab": read("vocab_size", int),
            "tied_embeddings": read("tie_word_embeddings", bool, False),
            "norm_eps": read("rms_norm_eps", float, 1e-6),
            "rope_theta": read("rope_theta", float, 10_000),
            "rotary_fraction": read("partial_rotary_factor", float, 1),
            "max_positions": positions,
            "bench_seq_len": min(positions, 4096),
        } | self._rope_scaling()

    def bias(self) -> Settings:
        if (bias := self.read("attention_bias", bool, False)) != self.read("mlp_bias", bool, False):
            raise UnsupportedConfig("attention_bias and mlp_bias must be equal.")
        return {"bias": bias}

    def mlp(self) -> Settings:
        return {"ffn": self.read("intermediate_size", int)}

    def experts(self, width_key: str, norm_topk_prob: bool) -> Settings:
        return {
            "experts": self.read("num_experts", int, self.stated.get("num_local_experts")),
            "top_k": self.read("num_experts_per_tok", int),
            "expert_ffn": self.read(width_key, int),
            "norm_topk_prob": norm_topk_prob,
            "aux_loss_coeff": self.read("router_aux_loss_coef", float, 0.001),
        }

    def _rope_scaling(self) -> Settings:
        rope_type = self.stated.get("rope_type", self.stated.get("type", "default"))
        if rope_type == "default":
            return {}
        if rope_type == "yarn":
            return self._yarn()
        if rope_type != "llama3":
            raise UnsupportedConfig(f"rope_type={rope_type} is not supported; default, llama3 and yarn are.")
        return {
            "rope_scaling_factor": self.read("factor", float),
            "rope_low_freq_factor": self.read("low_freq_factor", float),
            "rope_high_freq_factor": self.read("high_freq_factor", float),
            "rope_original_positions": self.read("original_max_position_embeddings", int),
        }

    def _yarn(self) -> Settings:
        longest = self.read("max_position_embeddings", int, 4096)
        original = self.read("original_max_position_embeddings", int, longest)
        factor = self.read("factor", float, longest / max(original, 1))
        gain = self.read("attention_factor", float) if "attention_factor" in self.stated else None
        if gain is None and self.stated.get("mscale") and self.stated.get("mscale_all_dim"):
            own, shared = (
                1 + self.read(key, float) * math.log(max(factor, 1)) / 10 for key in ("mscale", "mscale_all_dim")
            )
            gain = own / shared if shared > 0 else 0
        return {
            "rope_scaling": "yarn",
            "rope_scaling_factor": factor,
            "rope_original_positions": original,
            "yarn_beta_fast": self.read("beta_fast", float, 32) or 32.0,
            "yarn_beta_slow": self.read("beta_slow", float, 1) or 1.0,
            "yarn_truncate": self.read("truncate", bool, True),
            "yarn_attention_factor": gain,
        }
