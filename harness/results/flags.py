"""What a reader must know before using a result's figures, and what to do about it."""

from enum import StrEnum

# The limits that hold for our runs and imported ones alike.
MIN_MEASURED_STEPS = MIN_REQUESTS = 5
MAX_VARIATION = MAX_LENGTH_GAP = MAX_CACHED_SHARE = 0.05


class Flag(StrEnum):
    advice: str

    def __new__(cls, name: str, advice: str) -> "Flag":
        flag = str.__new__(cls, name)
        flag._value_, flag.advice = name, advice
        return flag

    CPU = "cpu", "This is a smoke test, and says nothing about a GPU."
    EMULATED = "emulated", "The loss is meaningful; speed, memory and power are not those of the format."
    EXPERT_LOOP = "expert_loop", "A grouped kernel would be faster: try backend=te."
    LOCAL_LAYERS = "local_layers", "They are much slower: install it before you judge a GPU."
    PLAIN_DELTA_RULE = "plain_delta_rule", "It is much slower: use bf16 and the fla extra before you judge a GPU."
    PLAIN_SCAN = "plain_scan", "It is much slower: use bf16, with mamba-ssm or the fla extra, before you judge a GPU."
    PROXY = "proxy", "The figures are not those of the full model."
    TEXT_ONLY = "text_only", "The figures are those of its text model alone."
    SMOKE = "smoke", "It shows that the job's code runs, and nothing of its speed."
    PAST_NVLINK = "past_nvlink", "That traffic crosses the slower network: a smaller group may be faster."
    UNKNOWN_GPU = "unknown_gpu", "Add a hardware file with its peaks to get MFU."
    MIXED_GPUS = "mixed_gpus", "Ask for nodes of one kind."
    ABOVE_PEAK = "above_peak", "The peak in the hardware file or the timing is wrong: do not use this result."
    BAD_ARITHMETIC = (
        "bad_arithmetic",
        "A kernel, a GPU or the weights are broken: try another node, precision=bf16 or another backend.",
    )
    UNSTEADY = "unsteady", "Raise train.warmup and train.steps, and look for other load on the node."
    NO_WARMUP = "no_warmup", "Raise train.warmup."
    FEW_STEPS = "few_steps", "Raise train.steps."
    RECOMPILED = "recompiled", "Raise train.warmup."
    BUFFER_OVERFLOW = (
        "buffer_overflow",
        "The speed reads low: raise megatron.moe_expert_rank_capacity_factor or the paged stash's size factors.",
    )
    PARTIAL = "partial", "Run it again to the end."
    STRAGGLER = "straggler", "Check that GPU, or leave its node out."
    BELOW_MARK = "below_mark", "Check the links' state and NCCL's settings, then halve the nodes to find a slow one."
    THROTTLED = "throttled", "Check the node's cooling and power supply."
    POWER_LIMITED = "power_limited", "Compare only with runs at the same limit."
    SHARED_GPU = "shared_gpu", "Speed, power and NVML memory include their load: run on an idle GPU."
    SHORT_WINDOW = "short_window", "Raise train.steps or infer.requests until the window lasts 5 s."
    ENERGY_MISMATCH = "energy_mismatch", "The counter is reported; check it against nvidia-smi."
    SHORT_OUTPUT = "short_output", "The figures are those of the shorter length: see output_len_mean."
    LONG_OUTPUT = "long_output", "The figures are those of the longer length: see output_len_mean."
    INPUT_DIFFERS = "input_differs", "The figures are those of the length that was counted: see input_len_mean."
    FEW_EXPERTS = "few_experts", "Random routers favour a few, which flatters the speed: try train.routing=balanced."
    FEW_REQUESTS = "few_requests", "Raise infer.requests."
    FAILED_REQUESTS = "failed_requests", "Latencies cover the others alone, and read better than users would find."
    PREFIX_CACHE = "prefix_cache", "First-token times are too good: empty the server's prefix cache, or turn it off."
    ENDED_EARLY = "ended_early", "The run is shorter than infer.duration_s: raise infer.requests, or use a longer file."
    OVERLOADED = "overloaded", "Latency grows with the length of the run: lower infer.rate."
    CLIENT_LIMITED = "client_limited", "The server may be faster than this: give the client an idle core, or less load."
    NOT_STREAMED = "not_streamed", "Only end-to-end times and throughput hold: turn off buffering in any proxy."
    RETOKENIZED = "retokenized", "Such counts can be far from the server's, and so can every rate: have it send usage."
    FAULT_NOT_FIRED = "fault_not_fired", "The goodput leaves out its cost: run longer, or strike earlier."
    PRECISION_UNSPECIFIED = "precision_unspecified", "It is a guide, and decides no pass or fail."
    DATA_STALL = "data_stall", "Give each rank more CPU cores."
    DATA_REPEATED = "data_repeated", "Speed is unaffected, but the loss falls by rote."
    EXAMPLES_CUT = "examples_cut", "The model trains on a part of each: raise train.seq_len to keep them whole."
    SKIPPED_STEPS = "skipped_steps", "Such steps do not train, and can be faster than real ones."
    IMPOSSIBLE_STEPS = "impossible_steps", "They are left out."
    CUT_LINE = "cut_line", "If the line is whole, end it with a newline and import the file again."
    ROUNDED = "rounded", "The file gives too few digits for a close comparison."
    SEVERAL_RUNS = "several_runs", "Each step's first line was used: split the log."
    FIGURES_DIFFER = "figures_differ", "Check model, gpus, train.seq_len and train.global_batch."
    INFERRED_STEP_TIME = (
        "inferred_step_time",
        "That time holds warm-up and saving, so goodput can read high: set step_time_s.",
    )
    UNCOUNTED_STEPS = "uncounted_steps", "A fresh start must log a load of step 0."
