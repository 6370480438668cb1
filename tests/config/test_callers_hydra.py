"""A notebook or a Hydra application may call the harness, and neither side may see the other's configs."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase, getbase
from omegaconf import Container, OmegaConf

from harness.config.catalog import Catalog
from harness.config.compose import compose_spec
from harness.config.interpolation import watched_interpolation
from harness.config.loader import Loader
from harness.config.paths import CONF_DIR
from tests.support.specs import refusal


@pytest.fixture
def store(monkeypatch):
    Catalog().compose([])  # Hydra's own plugins store their groups only once.
    monkeypatch.setattr(VersionBase.instance(), "version_base", getbase())
    monkeypatch.setattr(ConfigStore.instance(), "repo", dict(ConfigStore.instance().repo))
    return ConfigStore.instance()


def test_a_callers_hydra_is_neither_used_nor_changed(store, tmp_path):
    for name in ("config", "schema", "stored"):
        store.store(name, {"theirs": name})
    store.store("tiny", {"layers": 99}, group="model")

    def state():
        names = [hydra.compose(name).theirs for name in ("config", "schema", "stored")]
        hydras = GlobalHydra.instance().hydra, str(getbase()), JobRuntime().get("name")
        return names, hydras, Path.cwd(), list(logging.root.handlers)

    with hydra.initialize(config_path=None, job_name="notebook", version_base="1.2"):
        before = state()
        assert compose_spec(["model=tiny"]).model.layers == 2
        assert compose_spec(["model=tiny"], config_dir=str(tmp_path)).model.layers == 2
        assert "seed" in refusal("seed=many")
        assert state() == before
    compose_spec([])
    assert not GlobalHydra.instance().is_initialized()


def test_a_loader_takes_a_search_path_of_hydras(store):
    with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        loader = Loader(GlobalHydra.instance().config_loader().get_search_path())
    config, chosen = loader.compose("config", ["model=tiny", "seed=5"], with_hydra=False)
    assert (config.seed, config.model.layers, chosen["model"]) == (5, 2, "tiny")


def test_threads_compose_their_own_jobs_and_leave_no_watch_behind():
    unwatched = Container._resolve_interpolation_from_parse_tree
    with ThreadPoolExecutor(4) as pool:
        labels = pool.map(lambda seed: compose_spec([f"seed={seed}", "label=run ${seed}"]).label, range(4))
        assert list(labels) == ["run 0", "run 1", "run 2", "run 3"]
    assert Container._resolve_interpolation_from_parse_tree is unwatched


def test_the_watch_leaves_a_config_in_another_thread_alone():
    theirs = OmegaConf.create({"key": "${oc.env:THEIR_API_KEY,unset}"})
    with watched_interpolation(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: theirs.key).result() == "unset"
