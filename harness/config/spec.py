"""The Spec: everything that decides what a run does, resolved and frozen.

These classes are also the Hydra schema. A field with no default is filled in by a group file or by `resolve`.
A new field's default must be what the harness did before it, since stored configs get that default.
"""

import dataclasses
import functools
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NewType, TypeVar

from harness.architecture.model import ModelSpec
from harness.bounds import OR_ZERO, UNLIMITED, Bounds

MAX_RUNS = 1000  # of one command: the points of its sweep, with their repeats
SUITE_KEYS = ("suite", "suite_job")
T = TypeVar("T")
_type_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)
Count = NewType("Count", int)  # may be typed as 15T or 15e12
Dollars = NewType("Dollars", float)  # may be typed as 2.5M


@dataclass(frozen=True, kw_only=True)
class WorkloadSpec:
    name: str  # one of those in config/workloads.py


@dataclass(frozen=True, kw_only=True)
class BackendSpec:
    name: Literal["torch", "te", "megatron"]


@dataclass(frozen=True, kw_only=True)
class PrecisionSpec:
    name: str
    dtype: Literal["float32", "bfloat16"] = "bfloat16"
    scaling: Literal["none", "current", "delayed", "row", "block", "mx", "nvfp4"] = "none"
    gradient_format: Literal["e4m3", "e5m2"] = "e4m3"
    amax_history: int = 1024  # delayed scaling only
    first_layers_bf16: int = 0
    last_layers_bf16: int = 0
    emulate: bool = False  # on a CPU it is set for every format that has no kernel there
    report_error: bool = False
    grouped_nvfp4: bool = False  # torch's grouped kernel for the experts, in place of a loop

    @property
    def quantized(self) -> bool:
        return self.scaling != "none"

    @property
    def number_format(self) -> str:
        """The format of the matrix products, which names the peak that MFU is a share of."""
        if self.quantized:
            return "fp4" if self.scaling == "nvfp4" else "fp8"
        return "fp32" if self.dtype == "float32" else "bf16"


@dataclass(frozen=True, kw_only=True)
class HardwareSpec:
    name: str
    device_names: tuple[str, ...] = ()
    compute_capability: float | None = None
    bf16_tflops: float | None = None
    fp8_tflops: float | None = None
    fp4_tflops: float | None = None
    memory_gb: float | None = None
    memory_gb_per_s: float | None = None
    gpus_per_node: int | None = None
    nvlink_domain: int | None = None  # GPUs that NVLink joins, where that is more than a node
    link_gb_per_s: float | None = None  # one GPU's link inside that domain, both directions added, as NVIDIA quotes it
    network_gbit_per_s: float | None = None  # one GPU's share of the network between domains, each way
    tdp_w: float | None = None

    @property
    def nvlink_gpus(self) -> int | None:
        return self.nvlink_domain or self.gpus_per_node

    def peak_tflops(self, number_format: str) -> float | None:
        return {"bf16": self.bf16_tflops, "fp8": self.fp8_tflops, "fp4": self.fp4_tflops}.get(number_format)


@dataclass(frozen=True, kw_only=True)
class ParallelSpec:
    fsdp: bool = True  # false by default on megatron
    replicas: int = 1  # HSDP: copies of the sharded model
    reshard_after_forward: bool = True
    tp: int = 1
    pp: int = 1
    vp: int = 1
    cp: int = 1
    ep: int = 1
    etp: int = 1
    split: str = "even"  # or `ends`, where the embedding and the loss count as layers, or a Megatron layout


@dataclass(frozen=True, kw_only=True)
class TrainSpec:
    """Training resolves the first seven for its model and device. Inference reads `compile` and `routing` alone."""

    steps: int = 1
    warmup: int = 0
    seq_len: int = 1
    micro_batch: int = 1
    global_batch: int = 1
    compile: bool = False
    lr: Annotated[float, Bounds(zero=False)] = 0.0
    recompute: Literal["none", "selective", "full"] = "none"
    routing: Literal["learned", "balanced"] = "learned"
    attention: Literal["auto", "cudnn", "flash"] = "auto"
    lr_warmup_steps: Annotated[int, OR_ZERO] = 5
    weight_decay: Annotated[float, OR_ZERO] = 0.1
    clip_norm: Annotated[float, OR_ZERO] = 1.0
    # Each acts only where it can, and a result's `method` says whether it did. Runs from before them have no entry.
    fused_wgrad: bool = True
    quantize_once: bool = True


@dataclass(frozen=True, kw_only=True)
class InferSpec:
    input_len: int = 128
    output_len: int = 128
    output_spread: float = 0.0  # each request's length is drawn from this share below output_len, up to it
    input_spread: float = 0.0
    prefix_len: Annotated[int, OR_ZERO] = 0  # the first tokens of input_len, which requests share
    prefixes: int = 1  # how many different ones there are
    turns: int = 1  # of a conversation; each counts as a request
    dataset: str | None = None
    trace: str | None = None
    duration_s: float | None = None  # no request starts after it
    concurrency: int = 1
    requests: int = 8
    rate: float | None = None  # requests a second, sent on a timetable; `concurrency` is then a cap
    arrivals: Literal["poisson", "constant"] = "poisson"
    ttft_limit_ms: float = 2000.0  # MLPerf Inference's server limits for Llama 3.1 8B
    tpot_limit_ms: float = 100.0
    e2e_limit_ms: float | None = None
    search: bool = False  # for the highest load that keeps those limits
    search_max: float | None = None  # the highest that it tries

    kv_cache: Literal["auto", "fp8"] = "auto"
    cuda_graph: bool = False
    tune_kernels: bool = False  # the compiler writes and tunes a decode step's GEMMs of one row
    prefill_tokens: int = 8192  # the most prompt tokens in one pass, unless one prompt has more
    prefill_chunk: Annotated[int, OR_ZERO] = 0  # the most prompt tokens between two decode steps; 0 splits no prompt

    endpoint: str | None = None
    served_model: str | None = None
    api: Literal["completions", "chat"] = "completions"
    api_key_env: str = "OPENAI_API_KEY"
    warmup: Annotated[int, OR_ZERO] = 1
    timeout_s: float = 120.0
    local_gpus: tuple[str, ...] = ()
    metrics_period_s: Annotated[float, OR_ZERO] = 1.0  # between readings of the server's Prometheus page; 0 takes none
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # each header's variable; a value is never stored

    serve: str | None = None  # a file in conf/serve, for a server that the harness starts itself
    serve_args: tuple[str, ...] = ()  # added to its command
    serve_timeout_s: float = 1800.0  # until it is ready
    serve_context: int | None = None  # the tokens of one request that it is sized for; by default from the traffic
    serve_concurrency: int | None = None  # the requests that it is sized for; by default `concurrency`

    @property
    def positions(self) -> int:
        """The most that one request holds in the cache."""
        return self.input_len + self.output_len


IN_PROCESS_ONLY = ("kv_cache", "cuda_graph", "tune_kernels", "prefill_tokens", "prefill_chunk")
SERVE_SETTINGS = ("serve_args", "serve_timeout_s", "serve_context", "serve_concurrency")
SERVER_ONLY = (
    "endpoint", "served_model", "api", "api_key_env", "warmup", "timeout_s", "local_gpus", "extra_body", "headers",
    "metrics_period_s", "serve", *SERVE_SETTINGS,
)  # fmt: skip
TRAIN_FOR_INFERENCE = ("compile", "routing")


@dataclass(frozen=True, kw_only=True)
class FinetuneSpec:
    method: Literal["sft", "lora"] = "sft"
    rank: Annotated[int, Bounds(most=4096)] = 16
    alpha: float = 32.0
    targets: tuple[str, ...] = ()  # the GEMMs that get an adapter; by default the fused QKV
    example_len: int | None = None  # the longest synthetic example; by default an eighth of a pack
    example_spread: Annotated[float, Bounds(zero=True, most=1)] = 0.75  # lengths are drawn from this share below it
    answer_share: Annotated[float, Bounds(most=1)] = 0.25  # of each synthetic example
    prompt_key: str | None = None  # the fields of data.path, if they have none of the usual names
    answer_key: str | None = None


LORA_ONLY = ("rank", "alpha", "targets")
SYNTHETIC_ONLY = ("example_len", "example_spread", "answer_share")


@dataclass(frozen=True, kw_only=True)
class CheckpointSpec:
    every: int = 10  # steps; the last step is saved too
    asynchronous: bool = True
    keep: int = 2  # in each tier
    dir: str | None = None  # the durable tier; by default in the run's folder
    local_dir: str | None = None  # a fast tier on each node, which then takes every save
    durable_every: int = 4  # with a local tier, one save in this many also goes to the durable one
    resume: str | None = None  # another run's checkpoints, to start from


@dataclass(frozen=True, kw_only=True)
class HeartbeatSpec:
    timeout_s: float = 600.0
    startup_timeout_s: float = 1800.0  # until the warm-up of each attempt is over


@dataclass(frozen=True, kw_only=True)
class RecoverySpec:
    max_restarts: Annotated[int, OR_ZERO] = 20
    grace_s: float = 25.0  # from SIGTERM to SIGKILL; Slurm and Kubernetes give 30 s


@dataclass(frozen=True, kw_only=True)
class SlowSpec:
    factor: float = 3.0
    steps: int = 5


GOODPUT_SECTIONS = ("checkpoint", "faults", "slow", "heartbeat", "recovery")


@dataclass(frozen=True, kw_only=True)
class BudgetSpec:
    tokens: Annotated[Count | None, UNLIMITED] = None
    max_batch_tokens: Annotated[Count | None, UNLIMITED] = None  # without it the batch grows with the cluster
    usd: Annotated[Dollars | None, UNLIMITED] = None  # with this or `days`, a plan is of the cheapest job within them
    days: float | None = None
    usd_per_gpu_hour: float | None = None
    prices: str | None = None  # a sheet of your own, whose rows replace the shipped ones
    gpu_hours_between_failures: float = 50_700.0  # Llama 3's 419 stops in 54 days on 16,384 H100s (arXiv:2407.21783)
    save_cost_s: float = 30.0  # this and the next are assumptions; a goodput run measures both
    recovery_cost_s: float = 600.0


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    path: str | None = None
    tokenizer: str | None = None
    text_key: str = "text"


@dataclass(frozen=True, kw_only=True)
class ProfileSpec:
    steps: int = 0
    tool: Literal["torch", "nsys"] = "torch"
    ranks: tuple[int, ...] = ()  # without any, the first of each pipeline stage
    memory: bool = False


@dataclass(frozen=True, kw_only=True)
class Spec:
    workload: WorkloadSpec
    backend: BackendSpec
    model: ModelSpec
    precision: PrecisionSpec
    hardware: HardwareSpec
    device: Literal["cuda", "cpu"]
    gpus: int
    parallel: ParallelSpec
    train: TrainSpec
    data: DataSpec
    profile: ProfileSpec
    infer: InferSpec = InferSpec()
    finetune: FinetuneSpec = FinetuneSpec()
    checkpoint: CheckpointSpec = CheckpointSpec()
    faults: tuple[str, ...] = ()
    slow: SlowSpec = SlowSpec()
    heartbeat: HeartbeatSpec = HeartbeatSpec()
    recovery: RecoverySpec = RecoverySpec()
    budget: BudgetSpec = BudgetSpec()
    env: Mapping[str, str] = field(default_factory=dict)
    megatron: Mapping[str, Any] = field(default_factory=dict)
    cpu_kernels: bool = False  # this default is not the old behaviour: a CPU once used them unasked
    recipe: str | None = None
    usecase: str | None = None
    smoke: bool = False
    smoke_changes: tuple[str, ...] = ()  # filled in by `smoke`
    seed: Annotated[int, OR_ZERO] = 1234
    repeats: Annotated[int, Bounds(most=MAX_RUNS)] = 1
    label: str | None = None
    provider: str | None = None
    suite: str | None = None  # this and the next are filled in by `suite=`
    suite_job: str | None = None

    @property
    def serves(self) -> bool:
        return self.workload.name == "inference"

    @property
    def recovers(self) -> bool:
        return self.workload.name == "goodput"

    @property
    def fine_tunes(self) -> bool:
        return self.workload.name == "finetune"

    @property
    def uses_lora(self) -> bool:
        return self.fine_tunes and self.finetune.method == "lora"

    @property
    def tokens_per_step(self) -> int:
        return self.train.global_batch * self.train.seq_len

    @property
    def data_ranks(self) -> int:
        """How many parts a batch is split into."""
        return self.gpus // (self.parallel.tp * self.parallel.pp * self.parallel.cp)

    @property
    def micro_batches(self) -> int:
        """Forward and backward passes that one rank makes in a step."""
        return self.train.global_batch // (self.train.micro_batch * self.data_ranks)

    @property
    def _trains_whole_weights(self) -> bool:
        """FSDP takes every pass's gradients from autograd, and Megatron has switches of its own."""
        return self.gpus == 1 and self.backend.name != "megatron" and not self.uses_lora

    @property
    def fuses_wgrad(self) -> bool:
        return self.train.fused_wgrad and self._trains_whole_weights

    @property
    def quantizes_once(self) -> bool:
        """Whether the weights that train are quantized once a step."""
        asked = self.train.quantize_once and self.precision.quantized
        return asked and self._trains_whole_weights and self.micro_batches > 1

    @property
    def quantizes_frozen_once(self) -> bool:
        """Whether LoRA's frozen weights are quantized once in all. Transformer Engine would keep sharded ones whole."""
        able = self.shards == 1 or (self.backend.name == "torch" and not self.precision.report_error)
        return self.train.quantize_once and self.precision.quantized and self.uses_lora and able

    @property
    def shards_frozen_codes(self) -> bool:
        return self.quantizes_frozen_once and self.shards > 1

    def stage_of(self, rank: int) -> int:
        """Megatron numbers its ranks with the pipeline outermost."""
        return rank * self.parallel.pp // self.gpus

    @property
    def profiled_ranks(self) -> tuple[int, ...]:
        return self.profile.ranks or tuple(range(0, self.gpus, self.gpus // self.parallel.pp))

    @property
    def quantized_layers(self) -> range:
        precision = self.precision
        end = self.model.layers - precision.last_layers_bf16 if precision.quantized else 0
        return range(precision.first_layers_bf16, end)

    @property
    def shards(self) -> int:
        """Ranks that share one copy of the weights and optimizer state."""
        return self.gpus // self.parallel.replicas if self.parallel.fsdp else 1

    def to_dict(self) -> dict[str, Any]:
        return for_workload(plain_values(self), self.workload.name)


def for_workload(values: Mapping[str, Any], workload: str) -> dict[str, Any]:
    """The settings that bear on it."""
    kept = without(values, () if workload == "goodput" else GOODPUT_SECTIONS)
    kept = without(kept, () if workload == "finetune" else ("finetune",))
    if workload != "inference":
        return without(kept, ("infer", "usecase"))
    train = {name: kept["train"][name] for name in TRAIN_FOR_INFERENCE}
    return kept | {"train": train, "infer": without(kept["infer"], SERVER_ONLY)}


def plain_values(section: Any) -> dict[str, Any]:
    return dataclasses.asdict(section, dict_factory=_with_lists)


def without(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def from_dict(cls: type[T], values: Mapping[str, Any]) -> T:
    """Build a Spec, or one of its sections, from plain values. A null takes the field's default."""
    arguments: dict[str, Any] = {}
    for name, kind in _type_hints(cls).items():
        value = values.get(name)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            arguments[name] = from_dict(kind, value or {})
        elif value is not None:
            arguments[name] = tuple(value) if isinstance(value, list) else value
    return cls(**arguments)


def _with_lists(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in items}
