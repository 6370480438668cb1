"""torchtitan's logs. Its `tps` is for one GPU, and its memory is what the allocator reserved."""

import math
import re
from typing import Any

from harness.results.importers.draft import positive
from harness.results.importers.steps import LogFormat, Step, finite

_FIELD = re.compile(r"\b(step|loss|memory|[tw]ps|tflops|mfu): +(-?[\d,.]+|nan|inf)(?=\s|GiB|%)")
_TRAINER = re.compile(r"global batch size (\d{1,9}),.{0,80}sequence length (\d{1,9}),")
_TOKENS = re.compile(r"\b(\d{1,15}) tokens per train step(?:,.{0,80}context length (\d{1,9}),)?")
_MESH = re.compile(
    r"parallelism: pp=(\d{1,6}), dp_replicate=(\d{1,6}), dp_shard=(\d{1,6}), cp=(\d{1,6}), tp=(\d{1,6})\b"
)


def _step(line: str) -> Step | None:
    fields = {name: value.replace(",", "") for name, value in _FIELD.findall(line)}
    rate = fields.get("tps", fields.get("wps"))
    if rate is None or "loss" not in fields or "validate step" in line or not (number := positive(fields.get("step"))):
        return None
    loss, gib, percent = finite(fields["loss"]), positive(fields.get("memory")), positive(fields.get("mfu"))
    return Step(
        int(number),
        tokens_per_s_per_gpu=positive(rate),
        loss=loss if loss and loss > 0 else None,  # a pipeline stage without the loss prints a negative one
        skipped=loss is None,
        tflops=positive(fields.get("tflops")),
        mfu=percent / 100 if percent else None,
        reserved_bytes=round(gib * 2**30) if gib else None,
    )


def _trainer(line: str) -> dict[str, Any]:
    if match := _MESH.search(line):
        return {"gpus": math.prod(map(int, match.groups()))}
    if match := _TOKENS.search(line):
        tokens, length = int(match[1]), int(match[2] or 0)
        batch = tokens // length if length and not tokens % length else None
        return {"tokens_per_step": tokens, "train.seq_len": length or None, "train.global_batch": batch}
    match = _TRAINER.search(line)
    return {"train.global_batch": int(match[1]), "train.seq_len": int(match[2])} if match else {}


TORCHTITAN = LogFormat(
    "torchtitan",
    "ps: ",
    _step,
    averages=True,
    setting_markers=("sequence length", "tokens per train step", "device mesh with"),
    settings=_trainer,
)
