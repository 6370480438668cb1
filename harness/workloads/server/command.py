"""The command that starts a job's server, sized for its traffic."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from harness.config.errors import InputError
from harness.config.serve_template import ServeTemplate, filled
from harness.config.server import ServerSpec, slots_for
from harness.data.traffic import load_requests
from harness.metrics.traffic import Request
from harness.workloads.server.model_folder import tokenizer_files, write_model
from harness.workloads.server.prompts import Prompts

HOST = "127.0.0.1"
_CONTEXT_STEP = 256
_CHAT_TOKENS, _MESSAGE_TOKENS = 128, 16  # room for what a chat template adds, once and to each message
_BYTES_A_TOKEN = 2  # half of what English has, for text that no tokenizer here can count
# A server that finds these takes itself for one rank of the harness's job, or for an MPI task of srun's.
_OF_A_LAUNCHER = re.compile(r"(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|(SLURM|PMIX?)_.*")


@dataclass(frozen=True)
class ServerCommand:
    """All but the port and a scratch folder. Two jobs whose commands are equal can share a server."""

    template: ServeTemplate
    words: tuple[str, ...]
    added: tuple[str, ...]  # the user's, in which braces are no placeholders
    values: Mapping[str, Any]
    env: Mapping[str, str]
    model_config: Mapping[str, Any] | None
    tokenizer: Mapping[str, Path]

    def made_in(self, scratch: Path, port: int) -> tuple[list[str], dict[str, str], dict[str, Any]]:
        """Writes the files that it reads, and gives its arguments, its variables and its options."""
        values = {"model": scratch / "model", "options": scratch / "options.yaml", "port": port, **self.values}
        if self.model_config:
            write_model(scratch / "model", self.model_config, self.tokenizer)
        if options := filled(self.template.options, values):
            (scratch / "options.yaml").write_text(yaml.safe_dump(options))
        inherited = {name: value for name, value in os.environ.items() if not _OF_A_LAUNCHER.fullmatch(name)}
        environment = inherited | {"PYTHONUNBUFFERED": "1"} | filled(self.template.env, values) | dict(self.env)
        return [*filled(self.words, values), *self.added], environment, options


def command_for(server: ServerSpec, prompts: Prompts) -> ServerCommand:
    launch, infer, model = server.launch, server.infer, server.declared["model"]
    assert launch
    if launch.model_config and infer.dataset and not server.tokenizer:
        raise InputError(
            f"infer.dataset: model={model['name']} has no tokenizer for real text. "
            "Set data.tokenizer, or write model=hf model.source=DIR_OR_HUB_ID."
        )
    template, gpus = launch.template, server.gpus or 1
    context, slots = _context(server, prompts), slots_for(infer)
    name = Path(model["source"]).name if model["name"] == "hf" else model["name"]
    values = {
        **({"model": model["source"]} if "source" in model else {}),
        "name": re.sub(r"[^\w.-]|^-", "_", name),
        "revision": model.get("revision") or "main",
        "load_format": "dummy" if model["weights"] == "random" else "auto",
        "host": HOST,
        "gpus": gpus,
        "devices": ",".join(f"CUDA{index}" for index in range(gpus)) if launch.on_gpu else "none",
        "context": context,
        "concurrency": slots,
        "total_context": context * slots,
    }
    words = (
        *template.command,
        *(template.with_revision if "revision" in model else ()),
        *(template.with_several_gpus if gpus > 1 else ()),
        *launch.precision_arguments,
    )
    # It sees only the GPUs that are watched, and that its figures are divided by.
    visible = (os.environ | dict(launch.env)).get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
    env = {**launch.env, "CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[: gpus * launch.on_gpu])}
    tokenizer = tokenizer_files(launch.model_config, server.tokenizer) if launch.model_config else {}
    return ServerCommand(template, words, infer.serve_args, values, env, launch.model_config, tokenizer)


def _context(server: ServerSpec, prompts: Prompts) -> int:
    infer, most = server.infer, server.launch and server.launch.max_positions
    count = prompts.count if prompts.tokenizer else lambda text: len(text.encode(errors="replace")) // _BYTES_A_TOKEN
    if infer.dataset or infer.trace:
        needed, roomy = longest_request(load_requests(infer, server.seed), infer.input_len, count)
    else:  # the same for every seed and load, and enough for the warm-up
        needed = infer.turns * infer.positions
        roomy = needed + _CHAT_TOKENS + 2 * _MESSAGE_TOKENS * infer.turns
    is_counted = bool(prompts.tokenizer or not infer.dataset)
    if is_counted and needed > (limit := infer.serve_context or most or needed):
        holder = f"infer.serve_context={limit}" if infer.serve_context else f"the model's {limit:,} positions"
        raise InputError(
            f"the longest request holds {needed:,} tokens, past {holder}. Shorten it, or set a longer one."
        )
    rounded = math.ceil(max(roomy, infer.positions) / _CONTEXT_STEP) * _CONTEXT_STEP
    return infer.serve_context or min(rounded, most or rounded)


def longest_request(requests: Sequence[Request], input_len: int, count: Callable[[str], int]) -> tuple[int, int]:
    """Its tokens with the conversation before it: bare, and with room for a chat template."""
    bare = roomy = held = messages = 0
    for request in requests:
        if not request.turn:
            held = messages = 0
        held += request.output_len
        held += sum(count(text) for _, text in request.messages) or request.input_len or input_len
        messages += (len(request.messages) or 1) + 1
        bare, roomy = max(bare, held), max(roomy, held + _CHAT_TOKENS + _MESSAGE_TOKENS * messages)
    return bare, roomy
