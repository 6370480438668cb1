"""The counts of an imported fine-tuning run. A log gives none of them, so they rest on what is declared."""

from harness.config.declared import Declared
from harness.config.declared_finetuning import job_like
from harness.config.spec import Spec
from harness.estimate.finetuning import flops_per_weight, pack_readings, trainable_parameters
from harness.estimate.flops import FLOPS_PER_WEIGHT, gemm_flops_per_token
from harness.metrics.packing import synthetic_packs
from harness.metrics.readings import Missing, Readings
from harness.results.finetuning import PARTS_OF_PACKS
from harness.results.importers.draft import ABSENT, needs

_NO_LENGTHS = Missing(
    "the file does not give its examples' lengths: if they were drawn evenly, state finetune.example_len and "
    "finetune.example_spread"
)


def finetuning_readings(declared: Declared, no_model: Missing | None) -> Readings:
    job = _job(declared)
    uncounted = no_model or (needs(declared, "finetune.rank", "finetune.targets") if job.uses_lora else None)
    readings: Readings = dict.fromkeys((*PARTS_OF_PACKS, "examples_cut"), ABSENT)
    readings["params_trainable"] = uncounted or trainable_parameters(job)
    no_lengths = needs(declared, "finetune.example_len", "finetune.example_spread") and _NO_LENGTHS
    if unknown := no_lengths or uncounted or needs(declared, "train.seq_len"):
        return readings | dict.fromkeys(("flops_per_token", "example_len_mean"), unknown)
    packed = pack_readings(job, synthetic_packs(job).count())
    return readings | {name: packed[name] for name in ("flops_per_token", "example_len_mean")}


def least_flops_per_token(declared: Declared) -> int | None:
    """Those of the model's own GEMMs, which hold whatever the lengths. They are enough to expose a wrong override."""
    if not declared.model:
        return None
    return gemm_flops_per_token(declared.model) // FLOPS_PER_WEIGHT * flops_per_weight(_job(declared))


def _job(declared: Declared) -> Spec:
    return job_like(declared.finetune or {}, declared.model, declared.get("train.seq_len"))
