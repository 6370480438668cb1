"""The config groups, ours and the user's, composed by Hydra into plain dictionaries."""

import contextlib
import functools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from hydra.version import setbase
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from harness.config.errors import InputError, first_line, suggestion
from harness.config.interpolation import watched_interpolation
from harness.config.loader import USER, Loader
from harness.config.overrides import GROUPS, key_of
from harness.config.paths import CONF_DIR
from harness.config.schema import declared_types, hydra_schema, section_schema
from harness.config.spec import Spec

Values = dict[str, Any]


class Catalog:
    def __init__(self, config_dir: str | None = None) -> None:
        setbase("1.3")
        search_path = create_config_search_path(str(CONF_DIR))
        if config_dir is not None:
            folder = Path(config_dir).expanduser().resolve()
            if not folder.is_dir():
                raise InputError(f"--config-dir: {config_dir} is not a folder.")
            # First, so that a user's file named like one of ours is used and not dropped in silence.
            search_path.prepend(USER, f"file://{folder}", anchor="main")
        self._loader, self._has_users_files = Loader(search_path), config_dir is not None

    def options(self, group: str) -> list[str]:
        return self._loader.repository.get_group_options(group)

    def compose(self, overrides: Sequence[str], base: Mapping[str, Any] | None = None) -> Values:
        """What the files and overrides set; the rest is null. `base`, a stored config, lies under the overrides."""
        _store_schema()
        name = "config"
        if base is not None:
            if unknown := base.keys() - Spec.__dataclass_fields__.keys():  # `defaults` or `store` would steer this run
                raise InputError(f"the stored job has a setting {min(unknown)[:60]} that this harness does not know.")
            replaced = {key_of(override) for override in overrides}
            kept = {key: _escaped(value) for key, value in base.items() if key not in replaced & set(GROUPS)}
            name = "stored"
            with _explained("the stored job"):
                ConfigStore.instance().store(name=name, node={"defaults": ["config", "_self_"], **kept})
        with _explained():
            config, chosen = self._loader.compose(name, overrides, with_hydra=self._has_users_files)
            if "hydra" in config:
                config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            values = cast(Values, OmegaConf.to_container(config, resolve=True))
        for group in ("recipe", "usecase"):
            values[group] = values.get(group) or chosen.get(group)
        values["chosen"] = chosen
        return values

    def option(self, group: str, name: str) -> Values:
        """One group file with nothing overridden. It is merged here because a composition is much slower."""
        with _explained(f"{group}/{name}.yaml"):
            merged = OmegaConf.merge(section_schema(group), {group: self._merged_file(group, name)})
            return cast(Values, OmegaConf.to_container(merged[group], resolve=True))  # type: ignore[index]

    def _merged_file(self, group: str, name: str) -> Values:
        source = self._loader.repository.load_config(f"{group}/{name}")
        if source is None:
            raise InputError(f"unknown {group} {name!r}. {suggestion(name, self.options(group))}")
        stated = cast(Values, OmegaConf.to_container(source.config))
        merged: Values = {}
        for parent in source.defaults_list or ():
            if not parent.is_self():
                merged |= self._merged_file(group, str(parent.get_name()))
        if stated or not merged:  # a file that only points to another is an alias, and keeps that one's name
            merged["name"] = name
        return merged | stated


@functools.cache
def _store_schema() -> None:
    ConfigStore.instance().store(name="schema", node=hydra_schema())


def _escaped(value: Any) -> Any:
    """Stored text is final, so `${` in it must not be read as an interpolation again."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@contextlib.contextmanager
def _explained(place: str = "config") -> Iterator[None]:
    """Turn Hydra's and YAML's errors into one short message."""
    try:
        with warnings.catch_warnings(), watched_interpolation():
            warnings.filterwarnings("ignore", message=".*Defaults list is missing `_self_`")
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
    if key == "recipe":
        return f"{place}a recipe must begin with the line `# @package _global_`."
    return f"{place}{key}: {first_line(cause)}" if key else f"{place}{first_line(cause)}"
