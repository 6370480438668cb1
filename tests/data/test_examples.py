"""Fine-tuning's files. transformers, given a template with `generation` marks, says which tokens are trained."""

import gzip
import json
from types import SimpleNamespace

import pytest
import transformers
from tokenizers import processors

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.data import example_tokens
from harness.data.examples import read_packs, write_examples
from harness.data.packs import FilePacks
from tests.support.tokenizer import save_tokenizer

# It drops the thoughts of earlier answers and gives the last one a block of its own, so no turn's text is final.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}: {% if m.role == 'assistant' %}[["
    "{% if loop.last and '</think>' not in m.content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ (m.content if loop.last else m.content.split('</think>')[-1]) | trim }}<end>]]"
    "{% else %}{{ m.content }}<end>{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant: {% endif %}"
)
MARKED = TEMPLATE.replace("[[", "{% generation %}").replace("]]", "{% endgeneration %}")
UNMARKED = TEMPLATE.replace("[[", "").replace("]]", "")
PAIR = {"prompt": "The café opens", "completion": " at nine."}


def said(*texts, roles=("user", "assistant")):
    return [{"role": roles[turn % len(roles)], "content": text} for turn, text in enumerate(texts)]


def jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


class Files:
    def __init__(self, folder):
        self.folder, self.tokenizer = folder, save_tokenizer(folder)
        self.tokenizer.add_special_tokens(["<s>", "<turn>"])
        start = [("<s>", self.tokenizer.token_to_id("<s>"))]
        self.tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=start)
        self.tokenizer.save(str(folder / "tokenizer.json"))
        self.use(UNMARKED)

    def use(self, template):
        settings = {"bos_token": "<s>", "eos_token": "<end>", "chat_template": template}
        (self.folder / "tokenizer_config.json").write_text(json.dumps(settings))

    def spec(self, content, *overrides):
        (path := self.folder / "my data.jsonl").write_bytes(content)
        job = ["workload=finetune", "model.vocab=320", "train.seq_len=256", *overrides]
        return compose_spec([*job, f"data.path={path}", f"data.tokenizer={self.folder}"])

    def write(self, content, *overrides):
        return write_examples(self.spec(content, *overrides), self.folder / "out")

    def example(self, row, *overrides):
        write_examples(job := self.spec(jsonl(row), *overrides), self.folder / "out")
        ((tokens, answers),) = FilePacks(job, self.folder / "out").examples(0)
        return tokens, answers

    def texts(self, row, *overrides):
        """All of the example, and what is trained on."""
        tokens, answers = self.example(row, *overrides)
        return tuple(
            self.tokenizer.decode(ids.tolist(), skip_special_tokens=False) for ids in (tokens, tokens[answers])
        )


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.mark.parametrize("way", ["marked", "unmarked", "without offsets"])
def test_a_chat_has_the_tokens_and_the_mask_of_transformers(files, monkeypatch, way):
    files.use(MARKED if way == "marked" else UNMARKED)
    if way == "without offsets":
        encode = files.tokenizer.encode_batch
        only_ids = SimpleNamespace(encode_batch=lambda *a, **k: [SimpleNamespace(ids=e.ids) for e in encode(*a, **k)])
        monkeypatch.setattr(example_tokens, "open_tokenizer", lambda _: only_ids)
    peer = transformers.PreTrainedTokenizerFast(tokenizer_object=files.tokenizer, bos_token="<s>")
    for messages in (
        [*said("Be brief.", roles=["system"]), *said("Zoë? ", " 日本語 \n", "nine", "nine")],
        said("a", "<think>why</think>b", "assistant: c", "<think>how</think>d"),
        said("Hello", "a", "b", "c", "thanks", roles=["assistant", "user", "assistant", "assistant", "user"]),
        [*said("a"), {"role": "assistant", "content": "b", "reasoning_content": "as"}],
    ):
        expected = peer.apply_chat_template(messages, chat_template=MARKED, return_assistant_tokens_mask=True)
        tokens, answers = files.example({"messages": messages})
        assert (tokens.tolist(), answers.tolist()) == (expected["input_ids"], expected["assistant_masks"])


def test_a_templates_own_marks_decide(files):
    files.use(MARKED.replace("<end>{% endgeneration %}", "{% endgeneration %}<end>"))
    assert files.texts({"messages": said("a", "b", "c")})[1] == "b"


def test_a_thought_that_only_the_cue_opens_takes_nothing_from_the_answer(files):
    files.use(UNMARKED.replace("<turn>assistant: {% endif", "<turn>assistant: <think>{% endif"))
    assert files.texts({"messages": said("a", "<table>", "c", "d")})[1] == "<table><end></think>d<end>"


@pytest.mark.parametrize("template", [MARKED, UNMARKED])
@pytest.mark.parametrize(
    "row",
    [
        {"prompt": said("a", "b", "c"), "completion": said("d", roles=["assistant"])},
        {"messages": [each | {"weight": int(each["content"] == "d")} for each in said(*"abcd")]},
    ],
)
def test_an_answer_that_is_only_context_takes_no_loss(files, template, row):
    files.use(template)
    assert files.texts(row) == (files.texts({"messages": said(*"abcd")})[0], "<think></think>d<end>")


def test_sharegpt_is_read_as_messages(files):
    row = {"id": 7, "conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}
    assert files.texts(row) == files.texts({"messages": said("a", "b")})


@pytest.mark.parametrize(
    ("row", "overrides", "prompt"),
    [
        ({"prompt": "Q: ", "completion": "9"}, (), "Q: "),
        ({"prompt": "Q: ", "answer": "9<end>"}, (), "Q: "),
        ({"question": "Q: ", "response": "9", "id": 3}, (), "Q: "),
        ({"input": "Q: ", "output": "9"}, (), "Q: "),
        ({"instruction": "Add", "input": "4+5=", "output": "9", "text": "x"}, (), "Add\n\n4+5="),
        ({"instruction": "Q: ", "input": "", "output": "9"}, (), "Q: "),
        ({"q": "Q: ", "a": "9", **PAIR}, ("finetune.prompt_key=q", "finetune.answer_key=a"), "Q: "),
    ],
)
def test_a_prompt_and_its_answer_are_joined_and_ended(files, row, overrides, prompt):
    assert files.texts(row, *overrides) == (f"<s>{prompt}9<end>", "9<end>")


def test_a_token_that_straddles_the_prompt_and_the_answer_is_trained(files):
    assert files.texts({"prompt": "The café ", "completion": "opens"})[1] == " opens<end>"


def test_a_long_example_is_cut_and_keeps_an_answer(files):
    long_answer, long_prompt = {"prompt": "Q", "completion": "x" * 20}, {"prompt": "x" * 20 + "Q", "completion": "9"}
    assert files.texts(long_answer, "train.seq_len=6") == ("<s>Qxxxx", "xxxx")
    assert files.texts(long_prompt, "train.seq_len=6") == ("xxxQ9<end>", "9<end>")
    found = files.write(jsonl(long_answer, {"prompt": "Q", "completion": "xxx"}, long_prompt), "train.seq_len=6")
    assert (found.examples, found.examples_cut, found.tokens, found.repeats) == (3, 2, 18, True)


def test_only_what_the_run_needs_is_read_and_a_plan_gets_the_same_packs(files):
    content = jsonl(*({"prompt": "Q", "completion": "x" * (1 + row % 9)} for row in range(600))) + b"broken"
    job = files.spec(content, "train.seq_len=32", "train.steps=3", "train.global_batch=4")
    found, planned = write_examples(job, files.folder / "out"), read_packs(job)
    source = FilePacks(job, files.folder / "out")
    assert not found.repeats and len(planned.members) == 12 and found.tokens == planned.count().real_tokens > 370
    for number in range(12):
        given = [(len(tokens), answers.sum(), False) for tokens, answers in source.examples(number)]
        assert given == planned.of(number)


def test_the_digest_covers_tokens_and_mask_and_not_how_the_file_was_saved(files):
    plain, other = jsonl(PAIR, PAIR), {"prompt": "The café", "completion": " opens at nine."}
    saved = [
        gzip.compress(plain),
        plain.decode().replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps([PAIR, PAIR], indent=2).encode(),
    ]
    assert {files.write(content) for content in saved} == {files.write(plain)}
    assert files.texts(other)[0] == files.texts(PAIR)[0]
    assert files.write(jsonl(PAIR, other)).sha256 != files.write(plain).sha256


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"text": "a"}, "no prompt under .* Its keys are 'text'; set finetune.prompt_key"),
        ({"prompt": "a", "completion": None}, "no answer under"),
        ({"prompt": "a", "completion": " "}, "the answer is empty"),
        ({"prompt": "a", "completion": 4}, "both be text"),
        ({"messages": said("a")}, "no answer of the assistant"),
        ({"messages": said("a", "")}, "answer of the assistant is empty"),
        ({"messages": said("a", "b", roles=["user", "tool"])}, "the role 'tool'"),
        ({"messages": said("a", "b"), "tools": [{}]}, "this row has tools"),
        ([PAIR], "not a JSON object"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(files, row, words):
    with pytest.raises(InputError, match=f"^data.path: .*line 3.*{words}"):
        files.write(jsonl(PAIR) + b"\n" + jsonl(row))


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "has no chat template"),
        ("{{ raise_exception('Roles must alternate') }}", "refuses it: Roles must alternate"),
        ("{{ messages[0].content }}", "hides where the answers are"),
    ],
)
def test_a_chat_needs_a_template_that_shows_its_answers(files, template, words):
    files.use(template)
    with pytest.raises(InputError, match=f"line 2: .*{words}"):
        files.write(jsonl(PAIR, {"messages": said("a", "b")}))


@pytest.mark.parametrize(("content", "words"), [(b"\n", "holds no example"), (b"Once upon\n", "line 1: .*pretrain")])
def test_a_file_without_examples_is_refused(files, content, words):
    with pytest.raises(InputError, match=words):
        files.write(content)
