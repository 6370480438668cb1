"""The files that ranks need, fetched and checked before any rank starts."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.config.errors import InputError
from harness.config.hub import ModelFiles, hf_library
from harness.config.spec import Spec
from harness.data.engine_traffic import Layout, Traffic, read_traffic
from harness.data.examples import write_examples
from harness.data.tokenize import TokenFile, write_tokens


@dataclass
class Inputs:
    tokens_path: str | None = None
    weight_paths: list[str] = field(default_factory=list)
    trace_path: str | None = None  # for rank 0's trace, if that is not to go to `run_folder`
    run_folder: str | None = None
    traffic_path: str | None = None  # the requests of a dataset or a trace
    examples_path: str | None = None  # the folder of fine-tuning's tokenized examples

    def traffic(self, spec: Spec) -> Traffic:
        return Traffic.load(Path(self.traffic_path)) if self.traffic_path else read_traffic(spec)


def prepare_inputs(spec: Spec, scratch: Path) -> tuple[Inputs, TokenFile | None]:
    inputs, tokens = Inputs(), None
    try:
        if spec.serves and (spec.infer.dataset or spec.infer.trace):
            read_traffic(spec).save(scratch / "traffic")
            inputs.traffic_path = str(scratch / "traffic")
        if spec.data.path and spec.fine_tunes:
            inputs.examples_path = str(scratch / "examples")
            tokens = write_examples(spec, Path(inputs.examples_path))
        elif spec.data.path:
            inputs.tokens_path = str(scratch / "tokens")
            layout = Layout(spec.infer, inputs.traffic(spec).requests) if spec.serves else None
            tokens = write_tokens(spec, Path(inputs.tokens_path), layout.tokens if layout else None)
    except OSError as error:
        raise InputError(f"cannot write tokens to {scratch}: {error.strerror}. Set TMPDIR elsewhere.") from None
    if spec.model.weights == "pretrained":
        assert spec.model.source is not None
        hf_library("safetensors")
        files = ModelFiles("model.source", spec.model.source, spec.model.revision)
        inputs.weight_paths = [str(path) for path in files.weight_files()]
    return inputs, tokens
