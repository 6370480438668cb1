"""Hydra's composition, less the work that only a Hydra application needs.

Its own loader copies every stored config on each call, and composes Hydra's logging, launcher and help settings
beside ours. That is over half of a composition's time, and nothing here reads them.
"""

from collections.abc import Sequence

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from harness.config.user_yaml import UserFiles

USER = "command-line"  # the provider of --config-dir


class _SharedRepository(ConfigRepository):
    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self.sources = [UserFiles(USER, each.path) if each.provider == USER else each for each in self.sources]

    def __deepcopy__(self, memo: object) -> "_SharedRepository":
        return self  # Hydra copies it in case `hydra.searchpath` changes it, which no override here can


class Loader(ConfigLoaderImpl):
    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.repository = _SharedRepository(search_path)

    def compose(
        self, name: str, overrides: Sequence[str], with_hydra: bool
    ) -> tuple[DictConfig, dict[str, str | None]]:
        """The config, and the file chosen in each group. `with_hydra` lets a file set Hydra's own settings."""
        repository = CachingConfigRepository(self.repository)
        parsed = OverridesParser.create().parse_overrides(list(overrides))
        self.validate_sweep_overrides_legal(parsed, RunMode.RUN, from_shell=False)
        files = create_defaults_list(repository, name, parsed, prepend_hydra=with_hydra, skip_missing=False)
        config = self._compose_config_from_defaults_list(files.defaults, repository)
        OmegaConf.set_struct(config, True)
        self._apply_overrides_to_config(files.config_overrides, config)
        return config, dict(files.overrides.known_choices)
