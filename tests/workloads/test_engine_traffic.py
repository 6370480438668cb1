"""Real traffic in process: the scheduler, the prompts, and the sizes that follow from their lengths."""

import dataclasses
import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.config.errors import InputError
from harness.config.spec import InferSpec
from harness.data.engine_traffic import read_traffic
from harness.estimate.lengths import pass_widths, whole_prompts
from harness.estimate.serving import serving_bytes
from harness.metrics.traffic import plan_requests
from harness.workloads.scheduler import Scheduler, shapes_needed
from tests.support.programs import harness_json, unavailable
from tests.support.serving import SHORT, serve
from tests.support.specs import refusal, spec

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = [spec(f"model={model} {SHORT}") for model in ("tiny", "tiny_next")]


def passes_of(job):
    requests = plan_requests(job.infer, job.seed)
    scheduler = Scheduler(job, requests)
    steps = list(iter(lambda: scheduler.next_pass(len(requests)), None))
    assert scheduler.finished
    return requests, steps


def longest_wait(steps):
    """The most prompt tokens, padding included, that ran between two tokens of one request."""
    so_far, at_last_token, waits = 0, {}, [0]
    for step in steps:
        so_far += step.rows * step.prefill
        for request in step.seats.values():
            waits.append(so_far - at_last_token.get(request.index, so_far))
            at_last_token[request.index] = so_far
    return max(waits)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@given(st.sampled_from(JOBS), st.integers(1, 5), st.integers(1, 3), st.integers(1, 5), st.sampled_from([0, 37, 300]))
def test_a_running_request_waits_for_one_chunk_at_most(job, slots, turns, output_len, chunk):
    sizes = {"input_len": 500, "input_spread": 0.99, "output_len": output_len, "output_spread": 0.9, "turns": turns}
    infer = InferSpec(concurrency=slots, requests=3 * slots * turns, prefill_chunk=chunk, prefill_tokens=400, **sizes)
    job = dataclasses.replace(job, infer=infer)
    requests, steps = passes_of(job)
    assert not chunk or longest_wait(steps) <= chunk
    assert {(step.prefill, step.rows) for step in steps} <= set(shapes_needed(job, requests))
    filled, made, slot_of = [0] * len(requests), [0] * len(requests), {}
    for step in steps:
        for slot, request, offset, start, length, _ in step.spans:
            assert start == filled[request.index] and offset + length <= step.rows
            assert slot == slot_of.setdefault(request.index - request.turn, slot), "a conversation keeps its slot"
            assert not request.turn or made[request.index - 1] == requests[request.index - 1].output_len
            filled[request.index] += length
        for request in step.seats.values():
            made[request.index] += 1
    assert filled == list(whole_prompts(requests, 500)) and made == [request.output_len for request in requests]


def test_without_chunks_a_running_request_waits_for_whole_prompts():
    job = "infer.input_len=4000 infer.input_spread=0.5 infer.output_spread=0.5 infer.concurrency=4"
    assert longest_wait(passes_of(spec(job))[1]) >= 4000
    assert longest_wait(passes_of(spec(f"{job} infer.prefill_chunk=512"))[1]) == 512
    assert pass_widths(spec(f"{job} infer.prefill_chunk=512")) == [128, 256, 384, 512]
    assert pass_widths(spec(job)) == [3072, 4096, 6144, 8192]
    assert "infer.prefill_tokens=9000" in refusal("infer.prefill_chunk=9000")


@pytest.mark.parametrize("traffic", ["", "infer.turns=2 infer.prefill_chunk=4"])
def test_once_the_time_is_up_only_those_that_arrived_and_have_a_slot_start(traffic):
    job = spec(f"{SHORT} infer.concurrency=3 infer.requests=12 infer.rate=1 {traffic}")
    requests = plan_requests(job.infer, job.seed)
    scheduler = Scheduler(job, requests)
    steps = [scheduler.next_pass(1)]
    scheduler.close(5)
    steps += iter(lambda: scheduler.next_pass(5), None)
    tokens = sorted(request.index for step in steps for request in step.seats.values())
    assert scheduler.finished and tokens == [n * job.infer.turns for n in range(3) for _ in range(6)]


def test_a_duration_ends_a_closed_loop_and_those_in_flight_finish():
    job = spec(f"{SHORT} infer.concurrency=2 infer.requests=100000 infer.duration_s=0.05")
    _, _, timings, answers = serve(job)
    assert len(timings) < 100000 and all(len(answer) == 6 for answer in answers)


def test_prefixes_are_shared_and_none_is_reused():
    loop, _, timings, _ = serve(spec(f"{SHORT} infer.prefix_len=5 infer.prefixes=2 infer.requests=6"))
    prompts = [tuple(prompt) for prompt in loop.first_prompts.values()]
    assert len({prompt[:5] for prompt in prompts}) == 2 and len(set(prompts)) == 6
    assert {(timing.input_tokens, timing.cached_tokens) for timing in timings} == {(9, 0)}


@pytest.mark.slow
def test_a_trace_is_replayed_and_sizes_the_cache(tmp_path, store):
    rows = [(0, 600, 2, [7, 8]), (30, 530, 9, [7, 9]), (60, 20, 40, [5])]
    names = ("timestamp", "input_length", "output_length", "hash_ids")
    trace = write_lines(tmp_path / "trace.jsonl", [dict(zip(names, row, strict=True)) for row in rows])
    job = ["model=tiny", f"infer.trace={trace}", "infer.prefill_chunk=256"]
    result = harness_json("run", *job, "profile.steps=2")
    samples = [json.loads(line) for line in (store / result["id"] / "tokens.jsonl").read_text().splitlines()]
    assert [(len(sample["prompt"]), len(sample["output"])) for sample in samples] == [row[1:3] for row in rows]
    first, second = (sample["prompt"] for sample in samples[:2])
    assert first[:512] == second[:512] and first[512:530] != second[512:]
    a_slot = serving_bytes(spec("infer.input_len=600 infer.output_len=2")).a_slot
    planned = harness.plan(*job, "hardware=h100", "precision=fp32").metrics
    assert result["metrics"]["cache_bytes_per_gpu"] == planned["cache_bytes_per_gpu"] == 3 * a_slot
    assert result["metrics"]["window_s"] > 0.06 and result["method"]["prefix_cache"].startswith("none")
    assert result["metrics"]["cached_prompt_share"] == 0 and result["method"]["traffic"]["requests_in_file"] == 3


def words_tokenizer(folder, **settings):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["?", "<s>", "user", "assistant", "end", "a", "b"]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return f"data.tokenizer={folder}"


def talk(*texts):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]}


def test_a_dataset_goes_through_the_chat_template_if_there_is_one(tmp_path):
    dataset = f"infer.dataset={write_lines(tmp_path / 'talk.jsonl', [talk('a a', 'unused', 'b', 'unused')])}"
    template = "{{ bos_token }}{% for m in messages %} {{ m.role }} {{ m.content }} end{% endfor %} assistant"
    chat = read_traffic(spec(f"{dataset} {words_tokenizer(tmp_path, chat_template=template, bos_token='<s>')}"))
    assert chat.tokens.tolist() == [1, 2, 5, 5, 4, 3, 4, 2, 6, 4, 3] and [r.input_len for r in chat.requests] == [6, 5]
    assert read_traffic(spec(f"{dataset} {words_tokenizer(tmp_path)}")).tokens.tolist() == [5, 5, 6]
    assert "needs data.tokenizer" in refusal(dataset)
    for broken, said in (("{% if", "cannot be read"), ("{{ raise_exception('no') }}", "refuses request 1: no")):
        with pytest.raises(InputError, match=said):
            harness.plan(dataset, words_tokenizer(tmp_path, chat_template=broken), "hardware=h100")


@pytest.mark.slow
def test_a_conversation_in_chunks_gives_transformers_prompts_and_greedy_tokens(tmp_path, store):
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(SOURCE, dtype=torch.float32)
    except OSError as error:
        unavailable(f"{SOURCE} cannot be downloaded: {error}")
    talks = [
        talk("Name a large river.", "The Nile.", "And a mountain?", "K2."),
        talk("Count from one to ten, slowly and in words."),
    ]
    job = ["model=hf", f"model.source={SOURCE}", f"infer.dataset={write_lines(tmp_path / 'talk.jsonl', talks)}"]
    result = harness_json("run", *job, "infer.output_len=5", "infer.concurrency=2", "infer.prefill_chunk=24")
    samples = [json.loads(line) for line in (store / result["id"] / "tokens.jsonl").read_text().splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(SOURCE)
    asked = [
        talk("Name a large river."),
        talk("Name a large river.", tokenizer.decode(samples[0]["output"]), "And a mountain?"),
        talks[1],
    ]
    for sample, each in zip(samples, asked, strict=True):
        expected = tokenizer.apply_chat_template(each["messages"], add_generation_prompt=True, return_dict=False)
        ids = torch.tensor([expected])  # left to guess the mask, transformers hides each message's end as padding
        greedy = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=5, do_sample=False, eos_token_id=None
        )
        assert (sample["prompt"], sample["output"]) == (expected, greedy[0, -5:].tolist())
