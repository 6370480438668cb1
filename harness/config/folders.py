"""The folders that config files come from: the user's under --config-dir, then the shipped ones."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from harness.config.user_yaml import read_user_file

USER = "command-line"  # the provider of --config-dir


class UserFiles(ConfigSource):
    """A Hydra plugin that reads a folder's files as their author typed them, and within limits."""

    @staticmethod
    def scheme() -> str:
        return "harness-user"

    def load_config(self, config_path: str) -> ConfigResult:
        values, package = read_user_file(Path(self.path), _file_name(config_path))
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(values), {"package": package})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return Path(self.path, _file_name(config_path)).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        folder = Path(self.path, config_path)
        groups = [path.name for path in folder.iterdir() if path.is_dir()]
        found = {ObjectType.GROUP: groups, ObjectType.CONFIG: _options(folder)}
        return sorted({name for kind, names in found.items() if results_filter in (None, kind) for name in names})


class Folders:
    """The user's come first, so that a file named like one of ours is used and not dropped in silence."""

    def __init__(self, users: Sequence[Path], shipped: Sequence[Path]) -> None:
        self._users = [UserFiles(USER, f"{UserFiles.scheme()}://{folder}") for folder in users]
        self._shipped, self._all = shipped, [*users, *shipped]
        self.search_path = [*(files.full_path() for files in self._users), *(f"file://{path}" for path in shipped)]

    @classmethod
    def on(cls, search_path: ConfigSearchPath) -> "Folders":
        """Gives the folders on a search path of Hydra's."""
        folders = [(each.provider, each.path.removeprefix("file://")) for each in search_path.get_path()]
        users = [Path(path) for provider, path in folders if provider == USER]
        return cls(users, [Path(path) for provider, path in folders if provider != USER and "://" not in path])

    def get_group_options(self, group_name: str) -> list[str]:
        return sorted({name for folder in self._all for name in _options(folder / group_name)})

    def load_config(self, config_path: str) -> ConfigResult | None:
        """Reads one file, with its `defaults` list left in it."""
        for files in self._users:
            if files.is_config(config_path):
                return files.load_config(config_path)
        for folder in self._shipped:
            if (path := folder / _file_name(config_path)).is_file():
                return ConfigResult("main", f"file://{folder}", OmegaConf.load(path), {})
        return None


def _file_name(config_path: str) -> str:
    return config_path.removesuffix(".yaml") + ".yaml"


def _options(folder: Path) -> list[str]:
    return [path.stem for path in folder.glob("*.yaml") if path.is_file()]
