"""Turns the user's text into a file of tokens before any rank starts, so no step ever waits for a tokenizer."""

import hashlib
import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config.errors import InputError, first_line
from harness.config.hub import ModelFiles, hf_library
from harness.config.spec import Spec
from harness.config.text_files import read_json_object
from harness.data.documents import Piece, read_pieces

_BATCH_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class TokenFile:
    tokens: int
    sha256: str
    repeats: bool  # the run needs more tokens than the text has
    examples: int | None = None  # those that a fine-tuning run takes, each counted once
    examples_cut: int = 0


def write_tokens(spec: Spec, destination: Path, prompt_tokens: int | None = None) -> TokenFile:
    """Tokenize as much of `data.path` as the run trains on, or its prompts take, into uint32 values."""
    assert spec.data.path is not None
    tokenizer, separator = _load_tokenizer(spec)
    needed = 1 + (
        (prompt_tokens or spec.infer.requests * spec.infer.input_len)
        if spec.serves
        else spec.train.steps * spec.tokens_per_step
    )
    written, digest = 0, hashlib.sha256()
    with destination.open("wb") as out:
        for ids in _encode(read_pieces(Path(spec.data.path), spec.data.text_key), tokenizer, separator):
            ids = ids[: needed - written]
            check_vocabulary(spec, tokenizer, ids)
            packed = array("I", ids).tobytes()
            out.write(packed)
            digest.update(packed)
            if (written := written + len(ids)) == needed:
                break
    if written < 2:
        raise InputError(f"data.path: {spec.data.path} has no text to train on.")
    return TokenFile(written, digest.hexdigest(), repeats=written < needed)


def check_vocabulary(spec: Spec, tokenizer: Any, ids: list[int]) -> None:
    if ids and max(ids) >= spec.model.vocab:
        raise InputError(
            f"data.tokenizer gives token {max(ids)}, but model.vocab={spec.model.vocab}. "
            f"Try model.vocab={tokenizer.get_vocab_size()}."
        )


def _encode(pieces: Iterator[Piece], tokenizer: Any, separator: list[int]) -> Iterator[list[int]]:
    before: list[int] = []
    for batch in _batches(pieces):
        starts = batch[0].starts_document
        for encoding in tokenizer.encode_batch([piece.text for piece in batch], add_special_tokens=starts):
            yield before + encoding.ids if starts else encoding.ids
            before = separator


def _batches(pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
    """Runs of like pieces, large enough for the tokenizer to use its threads."""
    batch: list[Piece] = []
    characters = 0
    for piece in pieces:
        if batch and (characters > _BATCH_CHARACTERS or piece.starts_document != batch[0].starts_document):
            yield batch
            batch, characters = [], 0
        batch.append(piece)
        characters += len(piece.text)
    if batch:
        yield batch


def open_tokenizer(files: ModelFiles) -> Any:
    """From a tokenizer.json, its folder or a Hugging Face id. It neither cuts nor pads."""
    path, library = _tokenizer_path(files), hf_library("tokenizers")
    try:
        return _ready(library.Tokenizer.from_file(str(path)))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{files.setting}: {path} is not a tokenizer.json: {first_line(error)}.") from None


def _tokenizer_path(files: ModelFiles) -> Path:
    named_file = files.setting == "data.tokenizer" and Path(files.source).is_file()
    return Path(files.source) if named_file else files.require("tokenizer.json")


def added_tokens(files: ModelFiles) -> list[str]:
    """Those that are never split, such as the end of a turn. The tokenizer must have opened."""
    return [token["content"] for token in json.loads(_tokenizer_path(files).read_bytes()).get("added_tokens") or ()]


def end_token(files: ModelFiles) -> str | None:
    settings = files.find("tokenizer_config.json")
    end = read_json_object(settings, max_mib=64).get("eos_token") if settings else None
    end = end.get("content") if isinstance(end, dict) else end
    return end if isinstance(end, str) else None


def _ready(tokenizer: Any) -> Any:
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0 on, what is loaded is a description that cannot encode
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def tokenizer_files(spec: Spec) -> ModelFiles:
    source = spec.data.tokenizer
    assert source is not None
    return ModelFiles("data.tokenizer", source, spec.model.revision if source == spec.model.source else None)


def _load_tokenizer(spec: Spec) -> tuple[Any, list[int]]:
    """The tokenizer, and its end-of-text token if it names one."""
    files = tokenizer_files(spec)
    tokenizer, end = open_tokenizer(files), end_token(files)
    end_id = None if end is None else tokenizer.token_to_id(end)
    return tokenizer, [] if end_id is None else [end_id]
