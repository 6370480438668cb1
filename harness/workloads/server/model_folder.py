"""A folder that a server can load a model of conf/model from: its config.json and a tokenizer, with no weights."""

import itertools
import json
import shutil
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.config.errors import InputError
from harness.config.hf_export import BEGIN_TOKEN, END_TOKEN
from harness.config.hub import ModelFiles
from harness.data.tokenize import open_tokenizer
from harness.workloads.server.prompts import WORDS

_SPECIAL = {0: "<unk>", BEGIN_TOKEN: "<s>", END_TOKEN: "</s>"}
_CHAT = "{% for m in messages %}{{ m['role'] }} {{ m['content'] }} {% endfor %}assistant"
_SPACE, _LETTERS = "\u0120", string.ascii_lowercase  # a byte-level vocabulary spells a space so
_ROLES = ("system", "user", "assistant")


def tokenizer_files(config: Mapping[str, Any], source: str | None) -> dict[str, Path]:
    """Those of `data.tokenizer`, by the names that a server looks for."""
    if not source:
        return {}
    files = ModelFiles("data.tokenizer", source)
    if (size := open_tokenizer(files).get_vocab_size()) > config["vocab_size"]:
        raise InputError(f"data.tokenizer has {size:,} tokens, and the model only {config['vocab_size']:,}.")
    given = Path(source)
    found = {name: files.find(name) for name in ("tokenizer_config.json", "chat_template.jinja")}
    found["tokenizer.json"] = given if given.is_file() else files.require("tokenizer.json")
    return {name: path for name, path in found.items() if path}


def write_model(folder: Path, config: Mapping[str, Any], tokenizer: Mapping[str, Path]) -> None:
    settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": _CHAT}
    documents = {"config.json": config, "tokenizer_config.json": settings}
    if not tokenizer:
        settings |= dict(zip(("unk_token", "bos_token", "eos_token"), _SPECIAL.values(), strict=True))
        settings["add_prefix_space"] = True
        documents["tokenizer.json"] = _one_token_a_word(config["vocab_size"])
    folder.mkdir()
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    for name, path in tokenizer.items():
        shutil.copyfile(path, folder / name)


def _one_token_a_word(size: int) -> dict[str, Any]:
    """Random weights choose any id, so each has text, and is one token again when a conversation sends it back.

    It is a byte-level BPE because transformers reads the tokenizer of some families as one, whatever the file says.
    """
    words = [_SPACE + word for word in (*_ROLES, *WORDS)]
    starts = [word[:end] for word in words for end in range(2, len(word))]
    others = (
        _SPACE + "".join(letters) for n in itertools.count(1) for letters in itertools.product(_LETTERS, repeat=n)
    )
    vocab: dict[str, int] = {}
    for token in itertools.chain(_SPECIAL.values(), _SPACE, map(chr, range(33, 127)), words, starts, others):
        if len(vocab) == size:
            break
        vocab.setdefault(token, len(vocab))
    merges = [f"{token[:-1]} {token[-1]}" for token in vocab if token[0] == _SPACE and token[:-1] in vocab]
    byte_level = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges},
    }
