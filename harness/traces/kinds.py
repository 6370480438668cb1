"""What a kernel or a CPU operator does, told by its name. The first rule that matches decides."""

import re
from typing import NamedTuple

GEMM, ATTENTION, OTHER, UNCLASSIFIED = "gemm", "attention", "other_compute", "unclassified"
COMMUNICATION, COPIES = "communication", "copies"
FRAME = "frame"  # an operator that only calls others


class Rule(NamedTuple):
    kind: str
    pattern: str = ""
    why: str | None = None  # it is a slow fallback
    whole: bool = False  # the operators that it calls are a part of it


_EFFICIENT = "memory-efficient attention, which PyTorch takes when cuDNN and FlashAttention refuse the inputs"
_NO_TENSOR_CORES = "a GEMM without tensor cores, as for FP32 inputs with TF32 off"
_UNALIGNED = "a GEMM for unaligned matrices: a dimension or stride is not a multiple of 16 bytes"

# A name holds its template arguments, and Inductor's hold the operators nearby, so the order matters.
KERNELS = (
    Rule(COMMUNICATION, r"^Memcpy PtoP"),
    Rule(COPIES, r"^Mem(cpy|set)|^mem(cpy|set)\d+(_post)?$"),  # a CUDA graph may run its copies as kernels
    Rule(OTHER, r"^triton_(poi|red|per|for|spl)_"),  # Inductor, but for its templates
    Rule(COMMUNICATION, r"^(void |_Z\d+)?nccl\w*Kernel|nvshmem|userbuffers_"),
    Rule(COMMUNICATION, r"deep_ep::|hybrid_ep::|_ZN7deep_ep|_ZN9hybrid_ep|\b(ag_nvl|rdma_sync)_kernel"),
    Rule(COMMUNICATION, r"(multimem|one_shot|two_shot)_(all_reduce|all_gather|reduce_scatter)|cross_device_reduce"),
    Rule(ATTENTION, r"fmha_cutlass[FB]", _EFFICIENT),
    Rule(ATTENTION, r"^cudnn\w*_(sdpa|flash)_|cudnn::fusion::(compute_dot_do_o|convert_dq|rearrange_n_convert_dq)"),
    Rule(ATTENTION, r"fmha|flash_(fwd|bwd)|flash::|_ZN5flash|FlashAtt(n|ention)|flash_attn"),
    Rule(ATTENTION, r"transformer_engine::(fused_attn|flash_attention|context_parallel)::"),
    Rule(ATTENTION, r"^triton_tem_\w*flex_(attention|decoding)|paged_attention|deep_gemm::\w*mqa_logits"),
    Rule(ATTENTION, r"flashinfer::\w*(Prefill|Decode)WithPagedKVCache"),
    Rule(ATTENTION, r"^(attend_to_(part|latents|pieces)|join_parts|join_latent_parts)$"),  # ours
    # The gated delta rule's and Mamba's scans are no attention, as in the planner.
    Rule(OTHER, r"gated_delta_rule_\w+_kernel|^chunk_(fwd|bwd)_kernel_|^chunk_(scaled_dot_kkt|local_cumsum)_"),
    Rule(OTHER, r"^(recompute_w_u|prepare_wy_repr|solve_tril|merge_16x16_to)_"),
    Rule(OTHER, r"^_(chunk_(scan|state|cumsum)|bmm_chunk|state_passing|selective_scan)_\w*kernel"),
    # Convolutions are no GEMMs, though some are named so.
    Rule(OTHER, r"implicit_(gemm|convolve)|ImplicitGemm|cutlass_cudnn|cask_cudnn|[_\d](fprop|dgrad|wgrad)_optimized"),
    Rule(OTHER, r"cudnn::|_[sh]\d*cudnn_|xmma_(fprop|dgrad|wgrad)|^triton_tem_\w*convolution"),
    Rule(OTHER, r"setup_grouped_gemm|prepare_grouped_gemm|deep_gemm::transpose"),
    Rule(GEMM, r"cutlass_\d+_simt_sgemm|xmma_gemm_f32f32\w*_ffma|^(ampere|turing|volta)_sgemm", _NO_TENSOR_CORES),
    Rule(GEMM, r"cutlass_\d+_\w*tensorop_\w*gemm\w*_align[12](?!\d)", _UNALIGNED),
    Rule(GEMM, r"^nvjet_|xmma_gemm|cutlass(3x)?_(sm)?\d+_\w*gemm|cutlass::gemm::kernel::|cutlass4gemm6kernel"),
    Rule(GEMM, r"^(ampere|turing|volta)_\w*gemm|\b(gemv\w*|gemmk1_kernel|gemmSN_\w+|sgemm_largek\w*|magma_sgemm\w*)<"),
    Rule(
        GEMM,
        r"gemvx::kernel|splitKreduce_kernel|deep_gemm::\w*gemm|GroupedGemm|^(fused_moe_kernel|grouped_wgrad_gemm)$",
    ),
    Rule(GEMM, r"^triton_tem_\w*_(add|b|badd)?mm(_|$)"),
    Rule(OTHER, r"at::native::|at_cuda_detail::|_ZN2at6native|\bcub::|softmax_warp_(for|back)ward|fbgemm_gpu::"),
    Rule(OTHER, r"transformer_engine::|_ZN18transformer_engine|multi_tensor_apply_kernel"),
    Rule(OTHER, r"^(update_block|add_block|cross_entropy_row|rotate_token|zero_block)$"),
    Rule(OTHER, r"^(void )?_?(un)?permute_(kernel|bwd)|^_(row_id_map_pass|sort_chunks_by_map|make_chunk_sort_map)"),
    Rule(OTHER, r"^(online_softmax|cross_entropy|element_mul|rotary_(fwd|bwd)_(q|kv))_kernel$"),
    Rule(OTHER, r"^_(indices_to_multihot|multihot_to_indices|pad_routing_map)_kernel$"),
    Rule(OTHER, r"^_?(l2norm|layer_norm(_gated)?|gdn_gate|swiglu)_(fwd|bwd)_|causal_conv1d_\w*kernel"),
)
OPERATORS = (
    Rule(COMMUNICATION, r"^(gloo|mpi|ucc):|^_?c10d(_functional)?::(?!_wrap)|^record_param_comms$"),
    Rule(ATTENTION, r"^(aten|harness)::\w*attention", whole=True),
    Rule(GEMM, r"^aten::(_scaled|_int|_grouped|_scaled_grouped)?_?(add|b|badd|addb)?m[mv](_|_v2)?$", whole=True),
    Rule(GEMM, r"^(mkldnn::_linear|mkl::_mkl_linear|aten::mkldnn_linear)", whole=True),
    Rule(OTHER, r"^aten::\w*conv(olution|\dd)", whole=True),
    Rule(COPIES, r"^aten::(copy_|_to_copy|_foreach_copy_|clone)$", whole=True),
    Rule(GEMM, r"^harness::(\w+_mm|onednn_linear)$"),
    Rule(OTHER, r"^(aten|prims|fsdp|inductor)::"),
    Rule(FRAME, r"^(torch::)?autograd::|Backward\d+$|^(PythonSubclass|detach)$"),
)


def classify(name: str, rules: tuple[Rule, ...]) -> Rule:
    return next((rule for rule in rules if re.search(rule.pattern, name)), Rule(UNCLASSIFIED))
