"""How many tokens' logits the loss holds at a time. The loss and the memory estimate share this rule."""

MIN_CHUNKS = 4
MAX_CHUNK_ROWS = 4096
# Each chunk costs a pass over the head's weight and its gradient. Slow products hide that behind fewer rows.
MAX_FP32_CHUNK_ROWS = 256


def chunk_rows(tokens: int, value_bytes: int) -> int:
    return min(-(-tokens // MIN_CHUNKS), MAX_CHUNK_ROWS if value_bytes < 4 else MAX_FP32_CHUNK_ROWS)
