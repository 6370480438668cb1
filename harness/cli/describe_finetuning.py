"""The lines that fine-tuning adds to a result's table."""

from collections.abc import Iterator

from harness.metrics.definitions import title
from harness.results.finetuning import FINETUNE, method_text
from harness.results.matching import published_match, why_unlike_published
from harness.results.record import Result
from harness.results.table import number, printable, text
from harness.results.verdict import why_not_a_gpu_figure, why_other_work

Clauses = dict[str, tuple[str, ...]]

_AFTER: dict[str, Clauses] = {
    title("params_total"): {title("params_trainable"): ("{params_trainable:,}",)},
    title("tokens_per_s_per_gpu"): {
        title("real_tokens_per_s"): ("{real_tokens_per_s:,.0f}",),
        title("trained_tokens_per_s"): ("{trained_tokens_per_s:,.0f}", "{trained_share:.1%} of all tokens"),
        title("packing_efficiency"): ("{packing_efficiency:.1%}",),
        title("examples"): (
            "{examples:,} measured",
            "{example_len_mean:,.0f} tokens on average",
            "{examples_cut:,} cut",
        ),
    },
}


def flops_counted(result: Result) -> str | None:
    if result.workload != FINETUNE:
        return None
    frozen = ", nor for a frozen weight's gradient" * (result.setting("finetune.method") == "lora")
    return f"with causal attention inside each example, and none for padding{frozen}"


def with_finetuning_lines(result: Result, lines: Clauses) -> Clauses:
    """Training's lines, with those of fine-tuning in their places."""
    if not (counted := flops_counted(result)):
        return lines
    merged: Clauses = {}
    for name, clauses in (lines | {title("flops_per_token"): ("{flops_per_token:,}", counted)}).items():
        whole = (f"{clauses[0]} in whole packs", *clauses[1:]) if name == title("tokens_per_s") else clauses
        merged |= {name: whole} | _AFTER.get(name, {})
    return merged


def finetuning_lines(result: Result) -> Iterator[tuple[str, str]]:
    if not (method := method_text(result)):
        return
    alpha = result.setting("finetune.alpha") if result.setting("finetune.method") == "lora" else None
    yield "method", printable(method) + (number(", alpha {:g}")(alpha) if alpha else "")
    longest, spread = (result.setting(f"finetune.example_{name}") for name in ("len", "spread"))
    if path := result.setting("data.path"):
        yield "data", text(path)
    elif longest:
        shorter = number(", or up to {:.0%} fewer")(spread) if spread else ""
        yield "data", f"synthetic examples of {number('{:,.0f}')(longest)} tokens{shorter}"


def unlike_reference_lines(result: Result) -> Iterator[tuple[str, str]]:
    """Someone who knows NVIDIA's figure should learn why the job is not set against it."""
    if result.workload != FINETUNE or result.basis == "published" or published_match(result.config):
        return
    if not why_not_a_gpu_figure(result) and not why_other_work(result) and (why := why_unlike_published(result.config)):
        yield "no reference", why
