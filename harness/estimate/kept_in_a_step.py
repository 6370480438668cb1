"""What a step keeps, where that depends on the job. The trainer and the memory estimate share these rules."""

from harness.config.spec import Spec

_SQUARE_SCALINGS = ("current", "delayed", "block")
_MOST_VALUES_KEPT_TWICE = 2**26


def keeps_embedding_rows(spec: Spec) -> bool:
    """Whether the embedding's gradient stays a row for each token until the update. A tied table's is dense anyway."""
    return spec.fuses_wgrad and not spec.model.tied_embeddings and spec.tokens_per_step < spec.model.vocab


def packs_heads(spec: Spec) -> bool:
    """Whether RoPE's own kernel packs q, k and v. With a norm on q and k, the compiler fuses RoPE into that."""
    model, on_triton = spec.model, spec.backend.name == "torch" and spec.train.compile and spec.device == "cuda"
    whole_heads = model.position == "rope" and model.rotary_dim == model.head_dim
    return on_triton and whole_heads and not (model.qk_norm or model.attention_output_gate)


def keeps_transpose(scaling: str, rows: int, columns: int) -> bool:
    """Of a matrix that is quantized once. Where both layouts have the same scales, a large one keeps only the first.

    An expert's matrix counts by itself: it meets too few tokens to pay for being transposed in each pass.
    """
    return scaling not in _SQUARE_SCALINGS or rows * columns <= _MOST_VALUES_KEPT_TWICE
