"""The config groups, ours and the user's, composed by Hydra into plain dictionaries."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from harness.config.errors import InputError, first_line, suggestion
from harness.config.folders import Folders
from harness.config.interpolation import watched_interpolation
from harness.config.loader import Loader, escaped
from harness.config.overrides import GROUPS, key_of
from harness.config.paths import CONF_DIR
from harness.config.schema import declared_types, is_section, section_schema
from harness.config.spec import Spec

Values = dict[str, Any]


class Catalog:
    def __init__(self, config_dir: str | None = None) -> None:
        users = [] if config_dir is None else [Path(config_dir).expanduser().resolve()]
        if users and not users[0].is_dir():
            raise InputError(f"--config-dir: {config_dir} is not a folder.")
        self._loader, self._has_users_files = Loader(Folders(users, [CONF_DIR])), bool(users)

    def options(self, group: str) -> list[str]:
        return self._loader.repository.get_group_options(group)

    def compose(self, overrides: Sequence[str], base: Mapping[str, Any] | None = None) -> Values:
        """What the files and overrides set; the rest is null. `base`, a stored config, lies under the overrides."""
        stored = None
        if base is not None:
            if unknown := base.keys() - Spec.__dataclass_fields__.keys():  # `defaults` or `store` would steer this run
                raise InputError(f"the stored job has a setting {min(unknown)[:60]} that this harness does not know.")
            replaced = {key_of(override) for override in overrides}
            kept = {key: escaped(value) for key, value in base.items() if key not in replaced & set(GROUPS)}
            with _explained("the stored job"):
                stored = OmegaConf.create(kept)
        with _explained():
            config, chosen = self._loader.compose("config", overrides, self._has_users_files, stored)
            values = cast(Values, OmegaConf.to_container(config, resolve=True))
        _check_sections(values)
        for group in ("recipe", "usecase"):
            values[group] = values.get(group) or chosen.get(group)
        values["chosen"] = chosen
        return values

    def option(self, group: str, name: str) -> Values:
        """One group file with nothing overridden. It is merged here because a composition is much slower."""
        with _explained(f"{group}/{name}.yaml"):
            merged = OmegaConf.merge(section_schema(group), {group: self._merged_file(group, name)})
            return cast(Values, OmegaConf.to_container(merged[group], resolve=True))  # type: ignore[index]

    def stated(self, group: str, name: str) -> Values:
        """What one file says, over the files that it extends, with no schema and no interpolation."""
        with _explained(f"{group}/{name}.yaml"):
            return self._merged_file(group, name)

    def _merged_file(self, group: str, name: str) -> Values:
        source = self._loader.repository.load_config(f"{group}/{name}")
        if source is None:
            raise InputError(f"unknown {group} {name!r}. {suggestion(name, self.options(group))}")
        stated = cast(Values, OmegaConf.to_container(source.config))
        merged: Values = {}
        for parent in _parents(stated.pop("defaults", []), f"{group}/{name}.yaml"):
            merged |= self._merged_file(group, parent)
        if stated or not merged:  # a file that only points to another is an alias, and keeps that one's name
            merged["name"] = name
        return merged | stated


def _check_sections(values: Values) -> None:
    """An interpolation, as in `train=${model}`, passes the schema whatever it gives."""
    for key in declared_types():
        section, _, name = key.partition(".")
        held = values.get(section)
        if is_section(section) and not (isinstance(held, dict) and (not name or name in held)):
            raise InputError(f"{section} cannot be replaced whole. Set its keys one by one, as {section}.KEY=VALUE.")


def _parents(defaults: Any, file: str) -> list[str]:
    """Gives the options that a `defaults` list names, as `tiny`, `/model/tiny@_here_` or `/model: tiny`."""
    if not isinstance(defaults, list):
        raise InputError(f"{file}: defaults must be a list, such as [tiny, _self_].")
    named = [name for entry in defaults for name in (entry.values() if isinstance(entry, dict) else [entry])]
    return [str(name).partition("@")[0].rpartition("/")[2] for name in named if name not in ("_self_", None)]


@contextlib.contextmanager
def _explained(place: str = "config") -> Iterator[None]:
    """Turn Hydra's and YAML's errors into one short message."""
    try:
        with watched_interpolation():
            yield
    except RecursionError:
        raise InputError(f"{place}: a file includes itself, or is nested too deeply.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{place}: invalid YAML: {' '.join(str(error).split())}") from None
    except (HydraException, OmegaConfBaseException, OSError, ValueError) as error:
        raise InputError(_describe(error)) from None


def _describe(error: BaseException) -> str:
    cause = error.__cause__ or error.__context__ or error
    if isinstance(error, OmegaConfBaseException) or not isinstance(cause, OmegaConfBaseException):
        cause = error
    file = re.match(r"In '([^']+)'", str(error))
    place = f"{file[1]}.yaml: " if file and cause is not error else ""
    key = getattr(cause, "full_key", None)
    if key and isinstance(cause, ConfigKeyError | ConfigAttributeError):
        return f"{place}unknown setting {key}. {suggestion(key, declared_types())}"
    if key and "is not a ListConfig" in str(cause):
        return f"{place}{key} takes a list. Put it in brackets: '{key}=[A,B]'."
    if key and key.startswith("hydra.overrides"):
        return "an override's ${...} cannot be read. Write one kind of quotes inside it, with no backslashes."
    if key == "recipe":
        return f"{place}a recipe must begin with the line `# @package _global_`."
    return f"{place}{key}: {first_line(cause)}" if key else f"{place}{first_line(cause)}"
