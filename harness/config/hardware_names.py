"""Which hardware file a name means, as people and vendors write it: `H100 SXM`, `NVIDIA H100 80GB HBM3`, `h100_pcie`.

A name is read as a chip, a form factor and a memory size. Each must agree with the file, and a word that is not
understood makes the name unknown, since `H100 MIG 1g.10gb` is no H100.
"""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from harness.config.paths import CONF_DIR

_MAX_NAME_CHARACTERS = 200
_MAX_FILE_BYTES = 1 << 16
_MEMORY_TOLERANCE = 0.08  # a B200 is sold as 180 GB and as 192 GB
_MEMORY = re.compile(r"(?<![a-z\d])(\d+) ?g(?:i?b)?\b")
_FORM_FACTOR = re.compile(r"(?<![a-z])(pci ?e(?:xpress)?|nvl(?! ?(?:72|36)))(?![a-z\d])")
_SOCKET = re.compile(r"(?<![a-z])(sxm ?\d?|hgx|dgx|nvl ?(?:72|36))\b")
_FILLER = re.compile(r"\b(nvidia|tesla|tensor core|gpus?|ampere|hopper|(grace )?blackwell( ultra)?|hbm\d?e?|vram)\b")


@dataclass(frozen=True)
class _Hardware:
    device_names: tuple[str, ...]
    memory_gb: float | None
    has_nvlink_node: bool


def hardware_named(text: str, config_dir: str | None = None) -> str | None:
    """The option of the `hardware` group, or None when no file, or more than one, fits."""
    known = _known_hardware(config_dir)
    if text in known:
        return text
    if len(text) > _MAX_NAME_CHARACTERS:
        return None
    by_file = {option for option in known if _letters(option) == _letters(text)}
    by_device = {option for option, each in known.items() if _letters(text) in map(_letters, each.device_names)}
    found = by_file or by_device or {option for option, each in known.items() if _describes(text, option, each)}
    return found.pop() if len(found) == 1 else None


def _describes(text: str, option: str, hardware: _Hardware) -> bool:
    chip, forms, sizes_gb = _parts(text)
    our_chip, our_forms, named_gb = _parts(option)
    if not our_forms:  # a file that names no form factor is the usual one of its chip
        our_forms = {"sxm" if hardware.has_nvlink_node else "pcie"}
    elif not forms:
        return False
    memory_gb = hardware.memory_gb or 0
    same_memory = all(abs(size - memory_gb) <= _MEMORY_TOLERANCE * memory_gb for size in sizes_gb)
    return chip == our_chip and forms <= our_forms and same_memory and bool(sizes_gb or not named_gb)


def _parts(name: str) -> tuple[str, set[str], list[int]]:
    """The chip with any other words, the form factors and the memory sizes."""
    words = re.sub(r"[\W_]+", " ", name.lower())
    forms = {"nvl" if form == "nvl" else "pcie" for form in _FORM_FACTOR.findall(words)}
    words, sockets = _SOCKET.subn(" ", _FORM_FACTOR.sub(" ", words))
    sizes_gb = [int(size) for size in _MEMORY.findall(words)]
    return _letters(_FILLER.sub(" ", _MEMORY.sub(" ", words))), forms | ({"sxm"} if sockets else set()), sizes_gb


def _letters(name: str) -> str:
    return re.sub(r"^nvidia|[\W_]", "", name.lower())


@functools.cache
def _known_hardware(config_dir: str | None) -> dict[str, _Hardware]:
    """By option. The files are read without Hydra, which is slow to start and reports what is wrong with one."""
    folders = [CONF_DIR, *([Path(config_dir).expanduser()] if config_dir else [])]
    files = {path.stem: _facts(path) for folder in folders for path in sorted(folder.glob("hardware/*.yaml"))}
    files.pop("auto", None)
    return {option: _hardware(facts, files) for option, facts in files.items()}


def _hardware(facts: dict[str, Any], files: dict[str, dict[str, Any]]) -> _Hardware:
    parents = facts.get("defaults")
    inherited: dict[str, Any] = {}
    for parent in parents if isinstance(parents, list) else ():
        inherited |= files.get(parent, {}) if isinstance(parent, str) else {}
    # Device names are not inherited: they would make the parent's GPU ambiguous.
    devices, memory_gb = facts.get("device_names"), (inherited | facts).get("memory_gb")
    return _Hardware(
        tuple(device for device in devices if isinstance(device, str)) if isinstance(devices, list) else (),
        memory_gb if isinstance(memory_gb, int | float) else None,
        bool((inherited | facts).get("gpus_per_node")),
    )


def _facts(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            facts = yaml.safe_load(file.read(_MAX_FILE_BYTES))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    return facts if isinstance(facts, dict) else {}
