# @package _global_
# The fused grouped MLP and MXFP8 attention. A recipe with this differs from its bf16 sibling in more than precision.
megatron: {use_transformer_engine_op_fuser: true, fp8_dot_product_attention: auto}
env: {NVTE_CUTEDSL_FUSED_GROUPED_MLP: 1, CUDNNFE_CLUSTER_OVERLAP_MARGIN: 8}
