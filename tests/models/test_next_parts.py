"""The parts of Qwen3-Next that transformers cannot judge."""

import dataclasses
import json

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

from harness.config.compose import compose_spec
from harness.models.decoder import Decoder
from harness.models.delta_rule import CHUNK, chunked_delta_rule
from harness.models.norm import make_norm
from harness.models.rope import rotation_table
from harness.models.weights import RandomWeights
from tests.support.specs import refusal, spec

NEXT = spec("model=tiny_next").model


def rule_operands(length):
    torch.manual_seed(0)
    q, k = F.normalize(torch.randn(2, 2, length, 3, 8), dim=-1)
    log_decay = -torch.rand(2, length, 3) * torch.tensor([0.01, 0.3, 40])  # the last overflows if left unmasked
    return [x.requires_grad_() for x in (q, k, torch.randn(2, length, 3, 5), log_decay, torch.rand(2, length, 3))]


def one_position_at_a_time(*operands):
    state, outputs = torch.zeros(2, 3, 8, 5), []
    for q, k, v, log_decay, beta in zip(*(x.unbind(1) for x in operands), strict=True):
        state = state * log_decay.exp()[..., None, None]
        error = v - torch.einsum("bhk,bhkv->bhv", k, state)
        state = state + torch.einsum("bh,bhk,bhv->bhkv", beta, k, error)
        outputs.append(torch.einsum("bhk,bhkv->bhv", q, state) / 8**0.5)
    return torch.stack(outputs, dim=1)


@pytest.mark.parametrize("length", [1, CHUNK, 3 * CHUNK + 7])
def test_the_chunked_rule_is_the_recurrence(length):
    operands = rule_operands(length)
    reads = chunked_delta_rule(*operands), one_position_at_a_time(*operands)
    outcomes = [(read, *torch.autograd.grad(read.sin().sum(), operands)) for read in reads]
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_compiled_graphs_do_not_grow_with_the_sequence():
    sizes = []
    measured = aot_autograd(fw_compiler=lambda graph, _: sizes.append(len(graph.graph.nodes)) or make_boxed_func(graph))
    rule = torch.compile(chunked_delta_rule, backend=measured, fullgraph=True, dynamic=False)
    for length in (2 * CHUNK, 4096):
        rule(*rule_operands(length)).sum().backward()
    assert len(sizes) == 4 and sizes[:2] == sizes[2:]


@pytest.mark.parametrize(("depth", "tied"), [(1, False), (2, True)])
def test_each_mtp_layer_predicts_one_token_further(depth, tied):
    torch.manual_seed(0)
    shape = dataclasses.replace(NEXT, layers=1, mtp_layers=depth, tied_embeddings=tied, aux_loss_coeff=0)
    model, text = Decoder(shape), torch.randint(512, (2, 10))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    table = model.embedding.weight
    head = table if tied else model.head.weight

    def normed(x, norm):
        return x / (x.square().mean(dim=-1, keepdim=True) + NEXT.norm_eps).sqrt() * (1 + norm.weight)

    # Positions without a target are cut off here, where the model masks them.
    x = normed(model.blocks[0](table[text[:, :-1]], None)[0], model.norm)
    expected = plain = F.cross_entropy((x @ head.T).mT, text[:, 1:])
    for ahead, layer in enumerate(model.mtp, start=1):
        by_token, by_state = layer.projection.weight.T.chunk(2)
        x = (
            normed(table[text[:, ahead:-1]], layer.embedding_norm) @ by_token
            + normed(x[:, :-1], layer.hidden_norm) @ by_state
        )
        x = normed(layer.block(x, rotation_table(shape, 9 - ahead, x.device))[0], layer.norm)
        expected = expected + 0.1 / depth * F.cross_entropy((x @ head.T).mT, text[:, ahead + 1 :])

    loss, reported = model(text[:, :-1], text[:, 1:])
    torch.testing.assert_close((loss, reported), (expected, plain))
    gradients = (torch.autograd.grad(value, list(model.parameters())) for value in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_a_zero_centred_weight_too_small_to_add_in_bf16_still_counts():
    norm, x = make_norm(NEXT, 128).bfloat16(), torch.randn(8, 128).bfloat16()
    before = norm(x)
    torch.nn.init.constant_(norm.weight, 0.003)
    assert (1 + norm.weight == 1).all() and not torch.equal(norm(x), before)


def test_every_parameter_has_its_own_start_however_it_is_sharded():
    source, starts = RandomWeights(NEXT, seed=0), {}
    for name, parameter in Decoder(NEXT).named_parameters():
        whole, parts = torch.empty_like(parameter), torch.empty_like(parameter)
        source.fill(name, whole, 0)
        source.fill(name, parts[:3], 0)
        source.fill(name, parts[3:], 3)
        assert torch.equal(whole, parts), name
        starts[name] = whole
    for name, start in starts.items():
        if name.endswith(("norm.weight", "dt_bias")):
            assert (start == name.endswith(("out_norm.weight", "dt_bias"))).all(), name
    rates = torch.cat([starts[f"blocks.{n}.attention.a_log"] for n in (0, 2)]).exp()
    assert len(rates.unique()) == 8 and rates.min() >= 1 and rates.max() <= 16
    assert starts["blocks.0.attention.conv.weight"].abs().max().item() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("model=tiny_next backend=te hardware=h100", "backend=te has no gated DeltaNet"),
        ("model=tiny_moe model.mtp_layers=1", "qwen3_next families, not qwen3_moe"),
        ("model=tiny_next model.rotary_fraction=0.1", "= 3 features"),
        ("model=tiny_next model.rotary_fraction=2", "= 64 features"),
        ("model=tiny_next model.gdn_value_heads=3", "multiple of gdn_key_heads=2"),
        ("model=tiny_next model.gdn_key_heads=0", "2 layers are DeltaNets"),
        ("model=tiny_next model.norm=layernorm", "norm=rmsnorm"),
        ("model=tiny_next train.seq_len=1", "leaves no target"),
        ("model=tiny_next precision=fp8block model.gdn_key_head_dim=16", "gdn_value_head_dim) to be a multiple of 128"),
    ],
)
def test_a_shape_that_cannot_run_is_refused(overrides, said):
    assert said in refusal(*overrides.split())


def test_a_config_from_before_layer_types_is_read_and_an_irregular_one_refused(tmp_path):
    config = {
        "model_type": "qwen3_next", "hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2,
        "num_key_value_heads": 1, "vocab_size": 9, "num_experts": 4, "num_experts_per_tok": 2,
        "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8, "linear_num_key_heads": 1,
        "linear_num_value_heads": 1, "linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 4,
        "full_attention_interval": 3, "partial_rotary_factor": 0.5,
    }  # fmt: skip
    path, job = tmp_path / "config.json", ["model=hf", f"model.source={tmp_path}"]
    path.write_text(json.dumps(config))
    model = compose_spec(job).model
    assert (model.gdn_layers, model.rotary_dim, model.mtp_layers) == (2, 128, 0)
    path.write_text(json.dumps(config | {"layer_types": ["linear_attention", "full_attention", "full_attention"]}))
    assert "every Nth layer" in refusal(*job)
