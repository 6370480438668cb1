"""Multi-head latent attention, in the two forms that give the same result.

Training and prefill project the latent up to each head's keys and values. Decoding would have to do that for the whole
KV cache at every step, so it absorbs the projection instead: the keys' half goes into the query, which then attends to
the latents themselves, and the values' half is applied to the weighted sum of latents.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.parts import latent_attention
from harness.architecture.parts.latent_attention import LATENT_NORM_EPS
from harness.data.batch import Packing
from harness.models.linear import make_linear, section_rows
from harness.models.norm import make_norm
from harness.models.packed_attention import packed_attention
from harness.models.rope import Rotation, rotate


class LatentAttention(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        part = latent_attention.LatentAttention(spec)
        self.heads, self.scale, self.interleaved = spec.heads, part.softmax_scale, spec.qk_rope_interleaved
        self.query_widths = [part.unrotated_dim, spec.qk_rope_dim]
        self.latent_widths = section_rows(part, "kv_down")  # the latent, then the rotary key
        self.key_and_value_widths = [part.unrotated_dim, spec.v_head_dim]
        self.pads_heads = True  # most fused kernels need queries, keys and values of one width
        self.norm = make_norm(spec, spec.hidden)
        self.q_down: nn.Module = make_linear(part, "q_down") if spec.q_lora_rank else nn.Identity()
        self.q_norm = nn.RMSNorm(spec.q_lora_rank, LATENT_NORM_EPS) if spec.q_lora_rank else nn.Identity()
        self.q_up: nn.Module = make_linear(part, "q_up")
        self.kv_down: nn.Module = make_linear(part, "kv_down")
        self.kv_norm = nn.RMSNorm(spec.kv_lora_rank, LATENT_NORM_EPS)
        self.kv_up = make_linear(part, "kv_up")
        self.out: nn.Module = make_linear(part, "out")

    def forward(self, x: Tensor, rotation: Rotation, packing: Packing | None = None) -> Tensor:
        return self.attend(*self.project(x, rotation), packing)

    def project(self, x: Tensor, rotation: Rotation) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The queries' unrotated and rotary features by head, the latent, and the rotary key that all heads share."""
        x = self.norm(x)
        queries = self.q_up(self.q_norm(self.q_down(x))).unflatten(-1, (self.heads, -1))
        q, rotary_q = queries.split(self.query_widths, dim=-1)
        latent, rotary_k = self.kv_down(x).split(self.latent_widths, dim=-1)
        rotary_q, rotary_k = self._rotate(rotary_q, rotation), self._rotate(rotary_k[:, :, None], rotation)
        return q, rotary_q, self.kv_norm(latent), rotary_k[:, :, 0]

    def attend(
        self, q: Tensor, rotary_q: Tensor, latent: Tensor, rotary_k: Tensor, packing: Packing | None = None
    ) -> Tensor:
        """Causal attention over whole sequences or within examples, and the output projection."""
        k, v = self.kv_up(latent).unflatten(-1, (self.heads, -1)).split(self.key_and_value_widths, dim=-1)
        operands = [
            torch.cat([q, rotary_q], dim=-1),
            torch.cat([k, rotary_k[:, :, None].expand_as(rotary_q)], dim=-1),
            v,
        ]
        if self.pads_heads:
            width = max(x.size(-1) for x in operands)
            operands = [F.pad(x, (0, width - x.size(-1))) if x.size(-1) < width else x for x in operands]
        if packing is None:
            queries, keys, values = (x.transpose(1, 2) for x in operands)
            mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=True, scale=self.scale)
            mixed = mixed.transpose(1, 2)
        else:
            queries, keys, values = operands
            mixed = packed_attention(queries, keys, values, packing, scale=self.scale)
        return self.out(mixed[..., : v.size(-1)].flatten(2))

    def absorb(self, q: Tensor, rotary_q: Tensor) -> Tensor:
        """Queries [row, head, feature] as ones that score the cached latents and rotary keys."""
        return torch.cat([torch.einsum("rhk,hkl->rhl", q, self._up_projections()[0]), rotary_q], dim=-1)

    def after_absorbed(self, mixed_latents: Tensor) -> Tensor:
        return self.out(torch.einsum("rhl,hvl->rhv", mixed_latents, self._up_projections()[1]).flatten(1)[:, None])

    def _up_projections(self) -> tuple[Tensor, ...]:
        return self.kv_up.weight.unflatten(0, (self.heads, -1)).split(self.key_and_value_widths, dim=1)

    def _rotate(self, x: Tensor, rotation: Rotation) -> Tensor:
        """Interleaved pairs come out as two halves. Queries and keys both do, so the scores are the same."""
        return rotate(torch.cat([x[..., 0::2], x[..., 1::2]], dim=-1) if self.interleaved else x, rotation)
