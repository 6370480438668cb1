import pytest
import torch

from harness.estimate.flops import flops_per_token
from harness.estimate.parameters import active_parameters, mtp_parameters, total_parameters
from harness.estimate.plan import plan_metrics
from harness.models.decoder import Decoder
from tests.support.specs import spec

# Parameters, total and active, as transformers counts them; then FLOPs per token, causal as Megatron-Bridge's
# counter gives them (@067f987df), and with full attention.
PUBLISHED = {
    "qwen3_30b_a3b": (30_532_122_624, 3_353_032_704, 23_006_281_728, 27_838_119_936),
    "qwen3_235b_a22b": (235_093_634_560, 22_190_763_520, 148_034_813_952, 166_959_513_600),
    "qwen3_next_80b_a3b": (79_674_391_296, 3_874_929_408, 25_128_898_560, 26_437_521_408),
    "qwen3_0_6b": (596_049_920, 596_049_920, 4_985_192_448, 6_394_478_592),
    "qwen3_8b": (8_190_735_360, 8_190_735_360, 49_032_462_336, 52_656_340_992),
    "llama31_8b": (8_030_261_248, 8_030_261_248, 51_470_401_536, 57_912_852_480),
    "llama31_70b": (70_553_706_496, 70_553_706_496, 449_222_541_312, 481_434_796_032),
    "llama31_405b": (405_853_388_800, 405_853_388_800, 2_523_955_986_432, 2_625_424_588_800),
    "llama32_1b": (1_235_814_400, 1_235_814_400, 9_025_093_632, 10_635_706_368),
    "qwen25_7b": (7_615_616_512, 7_615_616_512, 44_887_965_696, 47_354_216_448),
    "mistral_7b": (7_248_023_552, 7_248_023_552, 45_902_462_976, 49_123_688_448),
    "mixtral_8x7b": (46_702_792_704, 12_879_925_248, 79_706_456_064, 82_927_681_536),
    "gpt_oss_20b": (20_914_757_184, 4_187_440_704, 22_911_869_952, 24_120_999_936),
    "gpt_oss_120b": (116_829_156_672, 5_711_982_912, 32_630_404_608, 34_444_099_584),
    "gpt3_175b": (174_604_836_864, 174_604_836_864, 1_061_881_380_864, 1_076_376_895_488),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_counts_equal_the_published_ones(name):
    job = spec(f"model={name} hardware=gb300")
    model, seq_len = job.model, job.train.seq_len
    flops = flops_per_token(model, seq_len), flops_per_token(model, seq_len, causal=False)
    assert (total_parameters(model), active_parameters(model), *flops) == PUBLISHED[name]
    with torch.device("meta"):
        built = sum(parameter.numel() for parameter in Decoder(model).parameters())
    assert built == PUBLISHED[name][0] + mtp_parameters(model)


def test_mtp_adds_to_the_flops_and_the_state_but_not_to_the_total():
    job, without = (spec(f"model=qwen3_next_80b_a3b hardware=gb300 gpus=1 model.mtp_layers={n}") for n in (1, 0))
    assert (mtp_parameters(job.model), flops_per_token(without.model, 4096)) == (1_650_471_424, 22_739_681_280)
    first, second = plan_metrics(job), plan_metrics(without)
    assert first["params_total"] == second["params_total"]
    assert first["state_bytes_per_gpu"] - second["state_bytes_per_gpu"] == 16 * 1_650_471_424


def gigaflops(overrides, seq_len):
    return flops_per_token(spec(overrides).model, seq_len) / 1e9


def test_experts_are_counted_at_their_own_width():  # Pai-Megatron-Patch 485
    assert gigaflops("model=qwen3_30b_a3b", 4096) == pytest.approx(23.0, abs=0.05)
    assert gigaflops("model=qwen3_30b_a3b model.expert_ffn=6144", 4096) == pytest.approx(99.1, abs=0.05)


def test_shared_key_heads_are_counted_once():  # Megatron-DeepSpeed 371
    assert gigaflops("model=llama31_8b", 8192) == pytest.approx(51.47, abs=0.005)
    assert gigaflops("model=llama31_8b model.kv_heads=32", 8192) == pytest.approx(56.30, abs=0.005)


@pytest.mark.parametrize(
    ("layout", "gigabytes", "fits"),
    [
        ("gpus=1", 128.5, False),
        ("gpus=8", 16.1, True),
        ("gpus=8 parallel.replicas=2 train.seq_len=2048", 32.1, True),
        ("gpus=8 parallel.replicas=2 train.seq_len=32768", 32.1, False),  # The state fits, and the activations do not.
        ("gpus=8 parallel.fsdp=false", 128.5, False),
    ],
)
def test_state_memory_says_what_cannot_fit(layout, gigabytes, fits):
    plan = plan_metrics(spec(f"model=llama31_8b hardware=h100 {layout}"))
    assert plan["state_bytes_per_gpu"] / 1e9 == pytest.approx(gigabytes, abs=0.05)
    assert plan["fits"] is fits
