"""A frozen, quantized weight that FSDP shards and gathers as it is, so that no pass quantizes it again.

Its codes and scales for both GEMMs lie end to end in one parameter. FSDP takes only floats, so that is fp32 in name.
No kernel reads it as such: FSDP moves a unit's parameters as bytes where their dtypes differ, and a block's norms are
bf16.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from harness.precision.linear import QuantizedLinear
from harness.precision.narrow_weight import StepWeight

_ALIGNMENT_BYTES, _WORD_BYTES = 512, 4  # the first is the allocator's, which every kernel takes


class ShardedFrozenLinear(QuantizedLinear):
    def __init__(self, layer: QuantizedLinear, experts: int, shards: int) -> None:
        """`layer` is on `meta`, where quantizing gives the shapes."""
        super().__init__(layer.weight, layer.bias, layer.recipe)
        self._experts, self._shape = experts, layer.weight.shape
        leaves, self._structure = tree_flatten(self.quantized_for_good(layer.weight.bfloat16(), experts))
        self._places: list[tuple[int, int, torch.dtype, tuple[int, ...]] | None] = []
        end = 0
        for leaf in leaves:
            self._places.append(None if leaf is None else (end, end + leaf.nbytes, leaf.dtype, tuple(leaf.shape)))
            end += 0 if leaf is None else leaf.nbytes + -leaf.nbytes % _ALIGNMENT_BYTES
        self._bytes = end + -end % (_WORD_BYTES * shards)
        self.codes = nn.Parameter(torch.empty(self._bytes // _WORD_BYTES, device="meta"), requires_grad=False)
        del self.weight
        self.weight = torch.empty(self._shape[0], 0, device="meta")  # only its number of rows is read

    def fill(self, shard: Tensor, first_word: int, fill_weight: Callable[[Tensor], None]) -> None:
        """Scales span the whole weight, so every rank quantizes all of it, and keeps its share."""
        fill_weight(weight := shard.new_empty(self._shape, dtype=torch.bfloat16))
        whole = shard.new_zeros(self._bytes, dtype=torch.uint8)
        for leaf, place in zip(
            tree_flatten(self.quantized_for_good(weight, self._experts))[0], self._places, strict=True
        ):
            if place:
                whole[place[0] : place[1]] = leaf.contiguous().flatten().view(torch.uint8)
        shard.view(torch.uint8).copy_(whole[first_word * _WORD_BYTES :][: shard.nbytes])

    def ready_weight(self) -> StepWeight:
        whole = self.codes.view(torch.uint8)
        leaves = [place and whole[place[0] : place[1]].view(place[2]).view(place[3]) for place in self._places]
        return tree_unflatten(leaves, self._structure)
