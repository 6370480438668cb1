import pytest

from harness.config.catalog import Catalog
from harness.config.compose import compose_spec
from tests.support.specs import refusal

HEADER = "# @package _global_\n"


@pytest.fixture
def folder(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "recipe").mkdir(exist_ok=True)
        (tmp_path / "recipe/mine.yaml").write_bytes(text.encode(encoding))
        return str(tmp_path)

    return write


def test_text_settings_stay_as_typed(folder):
    text = HEADER + "env: {NCCL_P2P: no, IMAGE: 24.10, UMASK: 0022, WALL: 1:30, N: 1_000}\nlabel: 1e3\nseed: 010\n"
    spec = compose_spec(["recipe=mine", "device=cpu"], config_dir=folder(text))
    assert dict(spec.env) == {"NCCL_P2P": "no", "IMAGE": "24.10", "UMASK": "0022", "WALL": "1:30", "N": "1_000"}
    assert (spec.label, spec.seed) == ("1e3", 10)


def test_an_exponent_makes_a_number_and_a_date_stays_text(folder):
    text = HEADER + "megatron: {a: 3e-4, b: 1.5E3, c: '1e3', d: 2026-01-02}\n"
    values = Catalog(folder(text)).compose(["recipe=mine"])
    assert values["megatron"] == {"a": 0.0003, "b": 1500.0, "c": "1e3", "d": "2026-01-02"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "train: {steps: 41}\n", "utf-8-sig"),
        (HEADER + "train: {steps: 41}\n", "utf-16"),
        ("---\n" + HEADER + "train: {steps: 41}\n", "utf-8"),
        ("# nightly\r\n" + HEADER + "train:\r\n  steps: 41\r\n", "utf-8"),
        (HEADER + "train.steps: 41\ntrain.warmup: 2\n", "utf-8"),
        (HEADER + "seed: &n 41\ntrain: {steps: *n}\n", "utf-8"),
        (HEADER + "seed: 41\ntrain:\n  steps: ${seed}\n", "utf-8"),
    ],
)
def test_a_file_as_editors_save_it_is_read(folder, text, encoding):
    assert compose_spec(["recipe=mine", "device=cpu"], config_dir=folder(text, encoding)).train.steps == 41


def _doubling(first, line):
    return HEADER + "env:\n" + first + "".join(line(n) for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (_doubling("  A0: &a0 [x]\n", lambda n: f"  A{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n"), "limit of 5,000 values"),
        (_doubling("  A0: x\n", lambda n: f"  A{n}: ${{env.A{n - 1}}}${{env.A{n - 1}}}\n"), "limit of 1,000 refer"),
        (HEADER + "faults: " + "[" * 100 + "]" * 100, "limit of 16 levels"),
        (HEADER + "train.steps: 4\ntrain: {steps: 5}\n", "duplicate key train.steps"),
    ],
    ids=["aliases", "interpolations", "depth", "duplicate"],
)
def test_a_file_past_a_limit_is_refused(folder, text, said):
    assert said in refusal("recipe=mine", "device=cpu", config_dir=folder(text))
