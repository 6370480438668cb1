"""Rewrites conf/megatron_{fields,choices}.json, the config fields of each Megatron-Core release, from the wheels.

pip download --no-deps --python-version 3.12 --only-binary=:all: -d WHEELS megatron-core==0.21.0    # each release
python scripts/megatron_fields.py WHEELS/*.whl
"""

import ast
import json
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

TABLE = Path(__file__).resolve().parents[1] / "conf" / "megatron_fields.json"
CHOICES = TABLE.with_name("megatron_choices.json")
CLASSES = {
    "model_parallel_config.py": "ModelParallelConfig",
    "transformer/transformer_config.py": "TransformerConfig",
    "distributed/distributed_data_parallel_config.py": "DistributedDataParallelConfig",
    "optimizer/optimizer_config.py": "OptimizerConfig",
}


def fields_of(wheel: Path) -> dict[str, str]:
    """Each field's name, and its type where that is one plain type."""
    return {field: kind if kind in ("bool", "int", "float") else "other" for field, kind in _annotations(wheel)}


def choices_of(wheel: Path) -> dict[str, list[str | int]]:
    """The values of each field whose type is a Literal, or a list of one."""
    kinds = ((field, _inside("list", kind)) for field, kind in _annotations(wheel))
    return {
        field: ast.literal_eval(kind.removeprefix("Literal")) for field, kind in kinds if kind.startswith("Literal[")
    }


def _annotations(wheel: Path) -> Iterator[tuple[str, str]]:
    with zipfile.ZipFile(wheel) as archive:
        for file, name in CLASSES.items():
            module = ast.parse(archive.read(f"megatron/core/{file}"))
            (config,) = (node for node in module.body if isinstance(node, ast.ClassDef) and node.name == name)
            for node in config.body:
                if isinstance(node, ast.AnnAssign) and not (field := ast.unparse(node.target)).startswith("_"):
                    yield field, _inside("Optional", ast.unparse(node.annotation)).removesuffix(" | None")


def _inside(wrapper: str, kind: str) -> str:
    return kind[len(wrapper) + 1 : -1] if kind.startswith(f"{wrapper}[") else kind


def _write_choices(wheels: dict[tuple[int, ...], Path]) -> None:
    having: dict[tuple[str, str | int], list[tuple[int, ...]]] = {}
    for release, wheel in wheels.items():
        for name, values in choices_of(wheel).items():
            for value in values:
                having.setdefault((name, value), []).append(release)
    table: dict[str, dict[str, list[str | int]]] = {}
    for (name, value), releases in having.items():
        table.setdefault(name, {}).setdefault(_span(releases), []).append(value)
    lines = (f" {json.dumps(name)}: {json.dumps(spans)}" for name, spans in sorted(table.items()))
    CHOICES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _span(releases: list[tuple[int, ...]]) -> str:
    return "{}.{} {}.{}".format(*releases[0], *releases[-1])


def main(wheels: list[Path]) -> None:
    by_release = dict(sorted((tuple(map(int, wheel.name.split("-")[1].split(".")[:2])), wheel) for wheel in wheels))
    _write_choices(by_release)
    releases = {release: fields_of(wheel) for release, wheel in by_release.items()}
    groups: dict[str, list[str]] = {}
    for name in sorted(set().union(*releases.values())):
        having = [release for release, fields in releases.items() if name in fields]
        groups.setdefault(f"{_span(having)} {releases[having[-1]][name]}", []).append(name)
    # A key is the first release, the last release and the type of the fields under it.
    TABLE.write_text(json.dumps({key: " ".join(names) for key, names in sorted(groups.items())}, indent=1) + "\n")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
