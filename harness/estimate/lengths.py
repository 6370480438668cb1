"""The lengths of the prompts and answers that the engine meets, and the shapes of the passes that take them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from harness.architecture.parts.delta_net import DeltaNet
from harness.architecture.whole import architecture_of
from harness.config.errors import InputError
from harness.config.spec import InferSpec, Spec
from harness.metrics.traffic import Request, plan_requests

_NARROWEST_PASS = 128  # below it, reading the weights takes the time
_DELTA_RULE_CHUNK = 64
RequestLengths = tuple[tuple[int, int, int], ...]  # a whole prompt's tokens, its answer's, and how many are like it


@dataclass(frozen=True)
class CountedSpec(Spec):
    """A job whose traffic has been read. The lengths are no setting, and are not stored."""

    lengths: RequestLengths = field(default=(), repr=False)

    def to_dict(self) -> dict[str, Any]:
        return Spec(**_settings(self)).to_dict()


def _settings(spec: Spec) -> dict[str, Any]:
    return {each.name: getattr(spec, each.name) for each in fields(Spec)}


def counted(spec: Spec, requests: list[Request]) -> Spec:
    if not packs_prompts(spec.infer):
        return spec
    model, job = spec.model, CountedSpec(**_settings(spec), lengths=_count_lengths(requests, spec.infer.input_len))
    if model.position == "learned" and (longest := slot_positions(job)) > (model.max_positions or 0):
        raise InputError(
            f"the longest request has {longest:,} tokens with its answer and earlier turns, past the "
            f"{model.max_positions} positions of {model.name}. Try shorter prompts or fewer infer.turns."
        )
    return job


def packs_prompts(infer: InferSpec) -> bool:
    """Whether prompts go end to end into passes of a few widths. Otherwise all are whole, and of one length."""
    return bool(infer.prefill_chunk or infer.input_spread or infer.turns > 1 or infer.dataset or infer.trace)


def whole_prompts(requests: Iterable[Request], input_len: int) -> Iterator[int]:
    """Each request's tokens, with the turns before it."""
    so_far = 0
    for request in requests:
        prompt = so_far * (request.turn > 0) + (request.input_len or input_len)
        so_far = prompt + request.output_len
        yield prompt


def _count_lengths(requests: list[Request], input_len: int) -> RequestLengths:
    counts = Counter(zip(whole_prompts(requests, input_len), (r.output_len for r in requests), strict=True))
    return tuple((prompt, answer, count) for (prompt, answer), count in counts.items())


def request_lengths(spec: Spec) -> RequestLengths:
    infer = spec.infer
    if isinstance(spec, CountedSpec):
        return spec.lengths
    assert not (infer.dataset or infer.trace), "a file's lengths come from with_request_lengths"
    if infer.input_spread or infer.output_spread or infer.turns > 1:
        return _count_lengths(plan_requests(infer, spec.seed), infer.input_len)
    return ((infer.input_len, infer.output_len, infer.requests),)


def longest_prompt(spec: Spec) -> int:
    return max(prompt for prompt, _, _ in request_lengths(spec))


def slot_positions(spec: Spec) -> int:
    """Those of the longest request."""
    if not packs_prompts(spec.infer):
        return spec.infer.positions
    return max(prompt + answer for prompt, answer, _ in request_lengths(spec))


def mean_lengths(spec: Spec) -> tuple[int, float, float]:
    """Of a prompt, an answer, and the context of an answer's token."""
    infer = spec.infer
    if not packs_prompts(infer):
        outputs = infer.output_len * (1 - infer.output_spread / 2)
        return infer.input_len, outputs, infer.input_len + outputs / 2
    lengths = request_lengths(spec)
    requests, made = sum(n for _, _, n in lengths), sum(n * answer for _, answer, n in lengths)
    context = sum(n * answer * (prompt + answer / 2) for prompt, answer, n in lengths) / made
    return sum(n * prompt for prompt, _, n in lengths) // requests, made / requests, context


def typical_lengths(spec: Spec) -> tuple[int, int]:
    """The prompt and the answer of the request that a decode step serves, on the mean of the job's steps."""
    if not packs_prompts(spec.infer):
        return spec.infer.input_len, spec.infer.output_len
    lengths = request_lengths(spec)
    steps = [count * (answer - 1) for _, answer, count in lengths]
    weights = steps if any(steps) else [count for _, _, count in lengths]
    prompt, answer = (sum(w * row[n] for w, row in zip(weights, lengths, strict=True)) // sum(weights) for n in (0, 1))
    return prompt, answer


def piece_alignment(spec: Spec) -> int:
    """In a pass, each prompt starts at a multiple of it."""
    return _DELTA_RULE_CHUNK if any(isinstance(part, DeltaNet) for part in architecture_of(spec.model).parts) else 1


def pass_widths(spec: Spec) -> list[int]:
    """The tokens of each shape of packed pass, rising by a half and a third in turn."""
    infer, prompts = spec.infer, [prompt for prompt, _, _ in request_lengths(spec)]
    alignment = piece_alignment(spec)
    every_slot = infer.concurrency * -(-max(prompts) // alignment) * alignment
    widest = min(infer.prefill_chunk or infer.prefill_tokens, -(-every_slot // 16) * 16)
    narrowest = 1 if infer.prefill_chunk or max(prompts) > widest else min(prompts)
    ladder = {_NARROWEST_PASS * times << n for times in (1, 3) for n in range(widest.bit_length())}
    return [*sorted(width for width in ladder if narrowest <= width < widest), widest]
