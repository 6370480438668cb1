import re

import pytest

from harness.traces.kinds import KERNELS, classify
from tests.support.programs import ROOT

NAMES = {
    "gemm": [
        "nvjet_sm100_qqtst_128x256_128x6_2x1_2cta_v_bz_Avec32UE8M0_Bvec32UE8M0_TNT",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_kernel__5x_cublas",
        "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_bf16_128x256_32x3_tn_align8>(Params)",
        "void cutlass::device_kernel<at::cuda::detail::enable_3x_kernel_for_sm9x<cutlass::gemm::kernel::GemmUniversal<",
        "void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 4096u, 7168u>(float*)",
        "triton_tem_fused_addmm_relu_3",
    ],
    "attention": [
        "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<128, 128, 64, 4, cutlass::bfloat16_t>>",
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cutlass::gemm::kernel::",
        "kernel_cutlass_kernel_flash_attncuteflash_fwd_sm100FlashAttentionForwardSm100_object_at__tensor",
        "void cudnn::fusion::compute_dot_do_o_specialized<true, 128>(void const*)",
        "triton_tem_fused_flex_attention_backward_mm_1",
    ],
    "communication": [
        "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)",
        "ncclSymkDevKernel_ReduceScatter_LDMC_sum_bf16(ncclSymkDevWorkArgs4K)",
        "void userbuffers_fp16_sum_inplace_gpu_mc_ag<8>(int, int)",
        "kuserbuffers_pushrecv(int, int, int*)",
        "void deep_ep::internode::dispatch<false, 8, false, 16384, 7>(int4*)",
        "void deep_ep::elastic::hybrid_combine_impl<true>(nv_bfloat16*)",
        "void hybrid_ep::device_sync_kernel(unsigned int*)",
        "void ag_nvl_kernel<256>(void**)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(nvshmem_team_t)",
        "Memcpy PtoP (Device -> Device)",
    ],
    "other_compute": [
        "chunk_gated_delta_rule_fwd_kernel_h_blockdim64",
        "_chunk_scan_bwd_dx_kernel",
        "sm80_xmma_wgrad_implicit_gemm_indexed_tf32f32_tf32f32_f32_nhwckrsc_nhwc_tilesize128x128x16",
        "_ZN19cutlass_cudnn_train6KernelINS_4conv6kernel23ImplicitGemmConvolutionINS1_11threadblock",
        "triton_poi_fused__scaled_dot_product_flash_attention_mm_view_2",
        "void transformer_engine::dispatch::mxfp8::quantize_kernel::quantize_mxfp8_kernel<false>(CUtensorMap_st)",
        "void transformer_engine::setup_grouped_gemm_kernel(void**)",
        "void permute_kernel<512, unsigned short, float, float>(unsigned short const*)",
    ],
    "copies": ["Memset (Device)", "Memcpy DtoD (Device -> Device)", "memcpy32_post"],
    "unclassified": ["kernel", "my_fast_matmul", "triton_tem_fused_7", "void deep_gemm::sm100_bf16_mega_moe_impl<1>()"],
}
FALLBACKS = {
    "fmha_cutlassF_bf16_aligned_64x64_rf_sm80(PyTorchMemEffAttention::AttentionKernel<": "memory-efficient",
    "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x64_8x5_nt_align1>(Params)": "without tensor cores",
    "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4": "without tensor cores",
    "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1>(Params)": "unaligned",
}


@pytest.mark.parametrize("kind", NAMES)
def test_kernels_are_placed_by_name_and_none_of_these_is_a_fallback(kind):
    found = {name: classify(name, KERNELS) for name in NAMES[kind]}
    assert {name: rule.kind for name, rule in found.items() if rule.kind != kind or rule.why} == {}


@pytest.mark.parametrize("name", FALLBACKS)
def test_a_slow_fallback_says_why(name):
    assert FALLBACKS[name] in classify(name, KERNELS).why


def test_each_of_our_own_triton_kernels_is_in_the_table():
    source = "".join(file.read_text() for file in (ROOT / "harness").rglob("*.py"))
    ours = re.findall(r"@triton\.jit.*\ndef ([a-z]\w*)", source)  # a private one is only called by another
    assert ours and [name for name in ours if classify(name, KERNELS).kind == "unclassified"] == []
