"""Reads the YAML under --config-dir as its author meant it, and within limits.

Hydra's own reader takes `NCCL_DEBUG: OFF` for false and `0755` for 493, and expands aliases without end.
"""

import re
import typing
from pathlib import Path
from typing import Any

import yaml

from harness.config.errors import InputError
from harness.config.schema import declared_types, is_text
from harness.config.text_files import read_text
from harness.config.yaml_limits import check_size

_PREAMBLE = re.compile(r"(?:[ \t]*(?:#.*|---.*|%.*)?\n)*")
_PACKAGE = re.compile(r"#[ \t]*@package[ \t]+(\S+)")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    """Reads `3e-4` as a number, as Hydra does. YAML 1.1 wants a point, and a sign in the exponent."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(?:_\d+)*(?:\.[\d_]*)?[eE][-+]?\d+$", re.ASCII), "-+0123456789"
)


def read_user_file(folder: Path, name: str) -> tuple[dict[Any, Any], str | None]:
    """Gives the file's settings, and the package that its `# @package` line names."""
    text = "\n".join(re.split(r"\r\n?|\n", read_text(folder / name, max_mib=1))) + "\n"
    stated = _PACKAGE.search(match[0] if (match := _PREAMBLE.match(text)) else "")
    package = stated[1] if stated else None
    section = {"_global_": "", None: name.partition("/")[0] if "/" in name else ""}.get(package, package)
    try:
        return _read(text, section or ""), package
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except yaml.YAMLError as error:
        said = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{name}: invalid YAML: {said[:400]}") from None


def _read(text: str, section: str) -> dict[Any, Any]:
    check_size(text)
    loader = _Loader(text)
    root = loader.get_single_node()
    values = None if root is None else _value(loader, root, section)
    if not isinstance(values, dict | None):
        raise InputError("it must hold settings, one `KEY: VALUE` a line.")
    return values or {}


def _value(loader: Any, node: yaml.Node, key: str) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _mapping(loader, node, key)
    if isinstance(node, yaml.SequenceNode):
        return [_value(loader, item, key) for item in node.value]
    if node.tag != _NULL and (is_text(key) or typing.get_origin(declared_types().get(key)) is tuple):
        return node.value
    if node.tag.endswith(":timestamp"):  # No setting is a date.
        return node.value
    if node.tag.endswith((":int", ":float")):
        if ":" in node.value:  # YAML 1.1 reads 1:30 as 90
            return node.value
        if re.fullmatch(r"[-+]?0\d+", node.value):  # and 010 as 8
            return int(node.value)
    return loader.construct_object(node)


def _mapping(loader: Any, node: yaml.MappingNode, key: str) -> dict[Any, Any]:
    own: dict[Any, Any] = {}
    merged: dict[Any, Any] = {}
    for name, item in node.value:
        if not isinstance(name, yaml.ScalarNode):
            raise InputError(f"the key on line {name.start_mark.line + 1} must be a name.")
        if name.tag == _MERGE:
            for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                if not isinstance(source, yaml.MappingNode):
                    raise InputError(f"the << on line {name.start_mark.line + 1} takes settings to merge.")
                merged = _mapping(loader, source, key) | merged
            continue
        full = f"{key}.{name.value}" if key else name.value
        value = _value(loader, item, full)
        first, *inner = [name.value] if "defaults" in full.split(".") else name.value.split(".")
        for part in reversed(inner):  # `train.steps: 40`, as an override spells it
            value = {part: value}
        _put(own, first, value, f"{key}.{first}" if key else first)
    return merged | own


def _put(values: dict[Any, Any], name: str, value: Any, key: str) -> None:
    if name not in values:
        values[name] = value
    elif isinstance(values[name], dict) and isinstance(value, dict):
        for inner, item in value.items():
            _put(values[name], inner, item, f"{key}.{inner}")
    else:
        raise InputError(f"duplicate key {key}.")
