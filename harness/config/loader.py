"""Composes a config through Hydra's compose API, and leaves a caller's own Hydra as it was.

Hydra keeps its search path, version base and stored configs in singletons, which a notebook or a Hydra application that
calls the harness has filled with its own. Each composition sets those aside and puts them back.
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import hydra
from hydra.conf import HydraConf
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigNode, ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf, open_dict

from harness.config.folders import USER as USER
from harness.config.folders import Folders, UserFiles
from harness.config.interpolation import ONE_AT_A_TIME
from harness.config.schema import hydra_schema

_PRIMARY = "stored"  # Hydra takes a search path from the primary config alone, so every job has one made for it.


class Loader:
    def __init__(self, search_path: Folders | ConfigSearchPath) -> None:
        self.repository = search_path if isinstance(search_path, Folders) else Folders.on(search_path)

    def compose(
        self, name: str, overrides: Sequence[str], with_hydra: bool, stored: DictConfig | None = None
    ) -> tuple[DictConfig, dict[str, str | None]]:
        """Gives the config, and the file chosen in each group.

        `stored` lies over the files and under the overrides. `with_hydra` lets a file choose among Hydra's own groups.
        """
        own = {"defaults": [name, "_self_"], "hydra": {"searchpath": escaped(self.repository.search_path)}}
        with _own_hydra(with_hydra):
            ConfigStore.instance().store(_PRIMARY, own if stored is None else OmegaConf.merge(stored, own))
            # Hydra would look up the variables that a file lists there, for a launcher that never runs.
            unused = ["hydra.job.env_copy=[]"] * with_hydra
            config = hydra.compose(_PRIMARY, [*overrides, *unused], return_hydra_config=True)
        choices = cast(dict[str, str | None], OmegaConf.to_container(config.hydra.runtime.choices))
        with open_dict(config):
            del config["hydra"]
        return config, choices


def escaped(value: Any) -> Any:
    """Gives the value with each `${` escaped, so that final text is not read as an interpolation."""
    if isinstance(value, Mapping):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@contextlib.contextmanager
def _own_hydra(with_groups: bool) -> Iterator[None]:
    with ONE_AT_A_TIME:
        Plugins.instance().register(UserFiles)  # The first call also stores the groups of Hydra's own plugins.
        running, base, store = GlobalHydra.instance(), VersionBase.instance(), ConfigStore.instance()
        callers = running.hydra, base.version_base, store.repo
        try:
            running.clear()
            groups = store.repo["hydra"] if with_groups else {}
            store.repo = {"schema.yaml": _schema(), "hydra": groups | {"config.yaml": _hydras_settings(with_groups)}}
            hydra.initialize(config_path=None, job_name=JobRuntime().get("name"), version_base="1.3")
            yield
        finally:
            running.hydra, base.version_base, store.repo = callers


@functools.cache
def _schema() -> ConfigNode:
    return ConfigNode("schema.yaml", OmegaConf.structured(hydra_schema()), None, None, None)


@functools.cache
def _hydras_settings(with_groups: bool) -> ConfigNode:
    """Nothing here reads its logging, launcher and help groups, which would double the time of a composition."""
    settings = HydraConf() if with_groups else HydraConf(defaults=[])
    return ConfigNode("config.yaml", OmegaConf.structured(settings), "hydra", None, "hydra")
