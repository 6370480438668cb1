"""The files that ranks need, fetched and checked before any rank starts."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.config.errors import InputError
from harness.config.hub import ModelFiles, hf_library
from harness.config.spec import Spec
from harness.data.tokenize import TokenFile, write_tokens


@dataclass
class Inputs:
    tokens_path: str | None = None
    weight_paths: list[str] = field(default_factory=list)
    trace_path: str | None = None  # for rank 0's trace, if that is not to go to `run_folder`
    run_folder: str | None = None


def prepare_inputs(spec: Spec, scratch: Path) -> tuple[Inputs, TokenFile | None]:
    inputs, tokens = Inputs(), None
    if spec.data.path:
        inputs.tokens_path = str(scratch / "tokens")
        try:
            tokens = write_tokens(spec, Path(inputs.tokens_path))
        except OSError as error:
            raise InputError(f"cannot write tokens to {scratch}: {error.strerror}. Set TMPDIR elsewhere.") from None
    if spec.model.weights == "pretrained":
        assert spec.model.source is not None
        hf_library("safetensors")
        files = ModelFiles("model.source", spec.model.source, spec.model.revision)
        inputs.weight_paths = [str(path) for path in files.weight_files()]
    return inputs, tokens
