"""One pre-norm decoder for every family, with a module for each part of the layers that its architecture lists."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.architecture.family import one_feed_forward
from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer, Part
from harness.architecture.parts import attention, delta_net, experts, latent_attention, mamba, mlp, windowed_attention
from harness.architecture.whole import architecture_of
from harness.data.batch import Packing
from harness.models.activation import activate
from harness.models.delta_net import DeltaNet
from harness.models.latent_attention import LatentAttention
from harness.models.linear import make_linear, section_rows
from harness.models.loss import chunked_cross_entropy
from harness.models.mamba import Mamba
from harness.models.moe import Experts, SharedExpert
from harness.models.norm import make_norm
from harness.models.packed_attention import packed_attention
from harness.models.rope import Rotation, rotate, rotation_table
from harness.models.router import Router, count_load
from harness.models.windowed_attention import WindowedCore
from harness.precision.gradient_sum import GradientSum


class CausalAttention(nn.Module):
    """Attention over [batch, position, head, feature] tensors, where several query heads share a key head."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if q.dtype == torch.float32 and q.is_cuda:  # CUDA's one fused fp32 kernel cannot share key heads
            k, v = (x.repeat_interleave(q.size(2) // k.size(2), dim=2) for x in (k, v))
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.size(1) != k.size(1))
        return mixed.transpose(1, 2).flatten(2)


class Attention(nn.Module):
    def __init__(self, spec: ModelSpec, core: nn.Module | None = None) -> None:
        super().__init__()
        part = attention.Attention(spec)
        rows = section_rows(part, "qkv")  # q, k, v, then the output gate
        self.head_dim = spec.head_dim
        self.head_counts = [size // spec.head_dim for size in rows[:3]]
        self.widths = [sum(rows[:3]), sum(rows[3:])]
        self.norm = make_norm(spec, spec.hidden)
        self.qkv: nn.Module = make_linear(part, "qkv")
        self.q_norm = make_norm(spec, spec.head_dim) if spec.qk_norm else nn.Identity()
        self.k_norm = make_norm(spec, spec.head_dim) if spec.qk_norm else nn.Identity()
        self.core: nn.Module = core or CausalAttention()
        self.out: nn.Module = make_linear(part, "out")

    def forward(self, x: Tensor, rotation: Rotation | None, packing: Packing | None = None) -> Tensor:
        q, k, v, gate = self.project(x, rotation)
        return self.after_core(self.core(q, k, v) if packing is None else self.attend_in_packs(q, k, v, packing), gate)

    def attend_in_packs(self, q: Tensor, k: Tensor, v: Tensor, packing: Packing) -> Tensor:
        window, sinks = (self.core.part.window, self.core.sinks) if isinstance(self.core, WindowedCore) else (0, None)
        return packed_attention(q, k, v, packing, window, sinks).flatten(2)

    def project(self, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        projected = self.qkv(self.norm(x))
        qkv, gate = projected.split(self.widths, dim=-1) if self.widths[1] else (projected, None)
        return *self.split_heads(qkv, rotation), gate

    def after_core(self, mixed: Tensor, gate: Tensor | None) -> Tensor:
        return self.out(mixed if gate is None else mixed * gate.sigmoid())

    def split_heads(self, qkv: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = qkv.unflatten(-1, (-1, self.head_dim)).split(self.head_counts, dim=2)
        q, k = self.q_norm(q), self.k_norm(k)
        if rotation is not None:
            q, k = rotate(q, rotation), rotate(k, rotation)
        return q, k, v


class Mlp(nn.Module):
    def __init__(self, spec: ModelSpec, width: int) -> None:
        super().__init__()
        self.gated = spec.gated
        self.activation = spec.activation
        self.norm = make_norm(spec, spec.hidden)
        self.up = make_linear(mlp.Mlp(spec, width), "up")
        self.down = make_linear(mlp.Mlp(spec, width), "down")

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.down(self.activate(self.up(self.norm(x)))), None

    def activate(self, wide: Tensor) -> Tensor:
        return activate(self.activation, wide)


class Mixture(nn.Module):
    def __init__(self, spec: ModelSpec, balanced_routing: bool) -> None:
        super().__init__()
        self.norm = make_norm(spec, spec.hidden)
        self.router = Router(spec, balanced_routing)
        self.experts: nn.Module = Experts(spec)
        self.shared = SharedExpert(spec) if spec.shared_expert_ffn else None
        self.to_latent = make_linear(experts.Experts(spec), "to_latent") if spec.moe_latent else nn.Identity()
        self.latent_out = make_linear(experts.Experts(spec), "latent_out") if spec.moe_latent else nn.Identity()

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(x)
        chosen, weights, imbalance = self.router(x)
        return self.mix(x, chosen, weights), imbalance

    def mix(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        routed = self.experts(self.to_latent(x).flatten(0, 1), chosen.flatten(0, 1), weights.flatten(0, 1))
        routed = self.latent_out(routed).view_as(x)
        return routed if self.shared is None else routed + self.shared(x)


def _module_of(part: Part | None, balanced_routing: bool) -> Any:
    match part:
        case None:
            return None
        case windowed_attention.WindowedAttention():
            return Attention(part.model, WindowedCore(part))
        case attention.Attention():
            return Attention(part.model)
        case delta_net.DeltaNet():
            return DeltaNet(part.model)
        case mamba.Mamba():
            return Mamba(part.model)
        case latent_attention.LatentAttention():
            return LatentAttention(part.model)
        case mlp.Mlp():
            return Mlp(part.model, part.width)
        case experts.Experts():
            return Mixture(part.model, balanced_routing)
    raise TypeError(f"no torch module runs {type(part).__name__}.")


class Block(nn.Module):
    """One layer. Its mixer is named `attention`, whatever its kind, and a part that the layer lacks is None."""

    def __init__(
        self, spec: ModelSpec, balanced_routing: bool, attends: bool = True, layer: Layer | None = None
    ) -> None:
        super().__init__()
        mixer = attention.Attention if attends else delta_net.DeltaNet
        layer = layer or Layer(mixer(spec), one_feed_forward(spec))
        self.attention = _module_of(layer.mixer, balanced_routing)
        self.feed_forward = _module_of(layer.feed_forward, balanced_routing)
        if isinstance(self.feed_forward, Mixture) and spec.router_expert_bias:
            self.register_forward_hook(count_load)

    def forward(
        self, x: Tensor, rotation: Rotation | None, packing: Packing | None = None
    ) -> tuple[Tensor, Tensor | None]:
        if self.attention is not None:
            x = x + self.attention(x, rotation, packing)
        if self.feed_forward is None:
            return x, None
        update, imbalance = self.feed_forward(x)
        return x + update, imbalance


class MtpLayer(nn.Module):
    """Multi-token prediction: given the next token too, turns states that predict it into ones for the token after."""

    def __init__(self, spec: ModelSpec, balanced_routing: bool) -> None:
        super().__init__()
        self.embedding_norm = make_norm(spec, spec.hidden)
        self.hidden_norm = make_norm(spec, spec.hidden)
        self.projection: nn.Module = nn.Linear(2 * spec.hidden, spec.hidden, bias=False)
        self.block = Block(spec, balanced_routing, layer=architecture_of(spec).mtp_layer)
        self.norm = make_norm(spec, spec.hidden)

    def forward(
        self, x: Tensor, embedded: Tensor, rotation: Rotation | None, packing: Packing | None = None
    ) -> tuple[Tensor, Tensor | None]:
        joined = torch.cat([self.embedding_norm(embedded), self.hidden_norm(x)], dim=-1)
        x, imbalance = self.block(self.projection(joined), rotation, packing)
        return self.norm(x), imbalance


class Head(nn.Module):
    """The output projection and the loss, taken together so that the logits never exist all at once."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.weight = None if spec.tied_embeddings else nn.Parameter(torch.empty(spec.vocab, spec.hidden))
        self.cross_entropy = chunked_cross_entropy
        # Set for a step. The weight's gradient, for the decoder's whole loss, then goes there in `forward`.
        self.gradients: GradientSum | None = None
        self._mtp_share = spec.mtp_loss_scale / max(spec.mtp_layers, 1)

    def forward(
        self, states: list[Tensor], targets: Tensor, tied_weight: Tensor | None, masks: list[Tensor] | None = None
    ) -> list[Tensor]:
        """A cross-entropy for each of `states`, which look 0, 1, ... tokens beyond the targets, under its mask."""
        weight = tied_weight if self.weight is None else self.weight
        assert weight is not None
        return [
            self._loss(x, weight, targets, ahead, masks[ahead] if masks else None) for ahead, x in enumerate(states)
        ]

    def _loss(self, x: Tensor, weight: Tensor, targets: Tensor, ahead: int, mask: Tensor | None) -> Tensor:
        length, cross_entropy = x.size(1), self.cross_entropy
        if self.gradients:
            share = self._mtp_share * length / (length - ahead * (mask is None)) if ahead else 1
            add_product = functools.partial(self.gradients.add_product, alpha=share)
            cross_entropy = functools.partial(cross_entropy, add_product=add_product)
        if mask is not None:
            targets = targets.roll(-ahead, dims=1) if ahead else targets
            return cross_entropy(x.flatten(0, 1), weight, targets.flatten(), mask=mask.flatten())
        if not ahead:
            return cross_entropy(x.flatten(0, 1), weight, targets.flatten())
        # The last positions have no target. Zeroed, each costs log(vocabulary) and has no gradient, and the
        # shapes stay those for which the loss was compiled.
        padded = F.pad(x[:, :-ahead], (0, 0, 0, ahead))
        mean = cross_entropy(padded.flatten(0, 1), weight, targets.roll(-ahead, dims=1).flatten())
        return (length * mean - ahead * math.log(len(weight))) / (length - ahead)


def _masks_ahead(loss_mask: Tensor, packing: Packing | None, mtp_layers: int) -> list[Tensor]:
    """The mask of the targets, then that of each MTP layer's, which must lie in the same example."""
    places = packing.positions if packing else torch.arange(loss_mask.size(1), device=loss_mask.device)
    aheads = range(1, mtp_layers + 1)
    return [loss_mask, *(loss_mask.roll(-n, dims=-1) * (places.roll(-n, dims=-1) == places + n) for n in aheads)]


class Decoder(nn.Module):
    def __init__(self, spec: ModelSpec, balanced_routing: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.embedding = nn.Embedding(spec.vocab, spec.hidden)
        self.positions = nn.Embedding(spec.max_positions or 0, spec.hidden) if spec.position == "learned" else None
        self.blocks = nn.ModuleList(Block(spec, balanced_routing, layer=each) for each in architecture_of(spec).layers)
        self.norm = make_norm(spec, spec.hidden)
        self.mtp = nn.ModuleList(MtpLayer(spec, balanced_routing) for _ in range(architecture_of(spec).mtp_copies))
        self.head = Head(spec)
        self._rotations: dict[tuple[int, torch.device], Rotation] = {}

    def forward(
        self, tokens: Tensor, targets: Tensor, loss_mask: Tensor | None = None, packing: Packing | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss to minimise, and the cross-entropy within it. They differ by the balancing and MTP losses.

        Packs have no balancing loss, through which an example's gradient would depend on its neighbours.
        """
        states, imbalances = self._final_states(tokens, self.spec.mtp_layers, packing)
        masks = None if loss_mask is None else _masks_ahead(loss_mask, packing, self.spec.mtp_layers)
        tied_weight = self.embedding.weight if self.spec.tied_embeddings else None
        cross_entropy, *mtp_losses = self.head(states, targets, tied_weight, masks)
        loss = cross_entropy
        if imbalances and packing is None:
            loss = loss + self.spec.aux_loss_coeff * torch.stack(imbalances).sum()
        if mtp_losses:
            loss = loss + self.spec.mtp_loss_scale * torch.stack(mtp_losses).mean()
        return loss, cross_entropy.detach()

    def logits(self, tokens: Tensor) -> Tensor:
        weight = self.embedding.weight if self.head.weight is None else self.head.weight
        (x,), _ = self._final_states(tokens, mtp_layers=0)
        return F.linear(x, weight)

    def _final_states(
        self, tokens: Tensor, mtp_layers: int, packing: Packing | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The states after the last block and after each MTP layer, and every router's balancing loss."""
        length, device = tokens.size(1), tokens.device
        if mtp_layers:  # one look-up, so FSDP gathers the table once. Past the end Megatron also reads token 0
            embedded = self.embedding(F.pad(tokens, (0, mtp_layers)))
            x = embedded[:, :length].clone(memory_format=torch.contiguous_format)
        else:
            x = self.embedding(tokens)
        if self.positions is not None:
            x = x + self.positions(packing.positions if packing else torch.arange(length, device=device))
        if packing and not x.requires_grad:  # behind a frozen embedding, the first blocks still run as all others do
            x.requires_grad_()
        rotation = self._rotation(length, device, packing) if self.spec.position == "rope" else None
        imbalances = []
        for block in self.blocks:
            x, imbalance = block(x, rotation, packing)
            imbalances.append(imbalance)
        states = [self.norm(x)]
        for ahead in range(1, mtp_layers + 1):
            layer = self.mtp[(ahead - 1) % len(self.mtp)]
            x, imbalance = layer(states[-1], embedded[:, ahead : ahead + length], rotation, packing)
            states.append(x)
            if imbalance is not None:  # as in Megatron, a repeated layer's passes share one layer's weight
                imbalances.append(imbalance * (len(self.mtp) / mtp_layers))
        return states, [imbalance for imbalance in imbalances if imbalance is not None]

    def _rotation(self, length: int, device: torch.device, packing: Packing | None) -> Rotation:
        place = packing.longest if packing else length, device
        if place not in self._rotations:
            self._rotations[place] = rotation_table(self.spec, *place)
        cos, sin = self._rotations[place]
        return (cos[packing.positions], sin[packing.positions]) if packing else (cos, sin)
