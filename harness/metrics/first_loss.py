"""The loss that random starting weights must give, before anything is learnt.

The last norm leaves each token's state with a mean square of 1, whatever the layers and their precision did. So a head
drawn with a deviation of s gives normal logits of variance s^2 x hidden, and a loss of ln(vocabulary) plus half that.
"""

import math
import re
from typing import NamedTuple

from harness.architecture.parts.mlp import Mlp
from harness.architecture.whole import architecture_of
from harness.config.spec import ModelSpec, Spec

INIT_STD = 0.02
_DEVIATIONS = 6
_MARGIN = 0.1  # for the norm's epsilon and for rounding
_MOVES_THE_FIRST_LOSS = re.compile("init_method|perform_initialization|mup|softcap|wide_residual")  # Megatron's fields


class LossBand(NamedTuple):
    low: float
    expected: float
    high: float


def first_loss_band(spec: Spec, tokens: int) -> LossBand | None:
    """For a mean over that many tokens. None where the start is not one that the formula holds for."""
    model = spec.model
    variance, uniform = INIT_STD**2 * model.hidden, math.log(model.vocab)
    few_logits_dominate = variance > uniform
    if model.weights != "random" or few_logits_dominate or any(map(_MOVES_THE_FIRST_LOSS.search, spec.megatron)):
        return None
    # Equal targets can draw equal logits, which do not average out. Under Zipf's law, which synthetic data follows,
    # two targets are equal once in ln(vocabulary)^2 times. A user's text may be one token over and over.
    alike = 1.0 if spec.data.path else min(1 / tokens + 1 / uniform**2, 1.0)
    expected, slack = uniform + variance / 2, _DEVIATIONS * math.sqrt(variance * alike) + _MARGIN
    own = _own_logit(model)
    return LossBand(expected - slack - own * alike, expected, max(expected, own) + slack)


def _own_logit(model: ModelSpec) -> float:
    """The most that a tied head favours the input token, whose embedding the MLPs' outputs dilute but leave in."""
    if not model.tied_embeddings:
        return 0.0
    variance = INIT_STD**2 * model.hidden
    least_activation_square = (variance**2 if model.gated else variance) / 4
    # Each layer's output is scaled down by the depth, so their sum does not depend on it.
    parts = [layer.feed_forward for layer in architecture_of(model).layers]
    mean_width = sum(part.width for part in parts if isinstance(part, Mlp)) / model.layers
    return INIT_STD * model.hidden / math.sqrt(1 + mean_width * least_activation_square / 2)
