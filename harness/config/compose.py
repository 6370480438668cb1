"""The way in: overrides become jobs, each a Spec and the store that its result goes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.config.catalog import Catalog, Values
from harness.config.cluster import Cluster, aim_at_cluster
from harness.config.errors import InputError
from harness.config.overrides import check_run_count, expand, key_of
from harness.config.rehearsal import DEFAULT_HARDWARE, Rehearsal
from harness.config.resolve import resolve
from harness.config.schema import OUTSIDE_SPEC
from harness.config.secrets import refuse_secrets
from harness.config.server import ServerSpec, check_no_secret, resolve_server
from harness.config.spec import Spec, from_dict, without
from harness.config.suite import Suite
from harness.config.validate_layout import LayoutError
from harness.config.validate_model import check_runs_as_written
from harness.config.workloads import OWN_SERVER, SERVER, settings_of, with_workload


@dataclass(frozen=True)
class Job:
    """One point of a sweep. It has a Spec, or a `server` to benchmark, or a `refusal` that says why it cannot run."""

    overrides: tuple[str, ...]
    config: dict[str, Any]  # the Spec as plain values; without one, the settings as they were asked for
    store: str | None
    spec: Spec | None = None
    refusal: str | None = None
    cluster: Cluster | None = None  # set for a job that is not to run here
    server: ServerSpec | None = None
    rehearsal: Rehearsal | None = None
    misfit: LayoutError | None = None  # set where the refusal is of the layout, which a search can replace
    suite: Suite | None = None  # the one that it is a job of

    @property
    def title(self) -> str:
        return self.config["suite_job"] if self.suite else " ".join(self.overrides)

    @property
    def repeats(self) -> int:
        runnable = self.spec or self.server
        return runnable.repeats if runnable else 1


def compose_jobs(
    overrides: Sequence[str],
    *,
    here: bool,
    sweep: bool = False,
    config_dir: str | None = None,
    base: Mapping[str, Any] | None = None,
    submitting: bool = False,
    rehearsing: bool = False,
) -> list[Job]:
    """A misspelling anywhere raises InputError; a point whose settings do not go together is only refused."""
    catalog = Catalog(config_dir)
    points = expand(overrides, catalog.options, sweep, config_dir)
    composed, runs = [], len(points)
    for point in points:
        composed.append(values := _composed(point, catalog, base))
        check_no_secret(values["infer"], here)
        refuse_secrets(without(values, ("cluster",)))  # the cluster's is stored only by `submit`, which checks it
        runs += max(values["repeats"] or 1, 1) - 1
        check_run_count(runs)
    if rehearsing:
        composed = [_on_null_gpu(values, catalog) for values in composed]
    return [_job(point, values, catalog, here, submitting) for point, values in zip(points, composed, strict=True)]


def compose_spec(overrides: Sequence[str] = (), *, here: bool = False, config_dir: str | None = None) -> Spec:
    """The Spec for these overrides. With `here` it must also be able to start on this machine."""
    (job,) = compose_jobs(overrides, here=here, config_dir=config_dir)
    if job.spec is None:
        raise InputError(job.refusal or "a job against a server has no Spec.")
    return job.spec


def _composed(overrides: list[str], catalog: Catalog, base: Mapping[str, Any] | None) -> Values:
    """Where `gpus=` resizes a recipe, `recipe_gpus` is the size that it had."""
    values = catalog.compose(overrides, base)
    others = [override for override in overrides if key_of(override) != "gpus"]
    if values["recipe"] and others != overrides:
        values["recipe_gpus"] = catalog.compose(others, base)["gpus"]
    return values


def _on_null_gpu(values: Values, catalog: Catalog) -> Values:
    """The GPU is never detected, since asking the driver would touch a real one."""
    hardware = values["hardware"]
    if "cpu" in (values["device"], hardware["name"]):
        raise InputError("a rehearsal is of a job on GPUs. For one on the CPU, use `harness run`.")
    if values["smoke"] or (values["repeats"] or 1) > 1:
        idle = "smoke=true" if values["smoke"] else "repeats"
        raise InputError(f"{idle} is for `harness run`: a rehearsal runs once, at full size or with model.layers=N.")
    if hardware["name"] != "auto":
        return values
    stated = {key: value for key, value in hardware.items() if value is not None and key != "name"}
    return values | {"hardware": catalog.option("hardware", DEFAULT_HARDWARE) | stated}


def _job(overrides: list[str], values: Values, catalog: Catalog, here: bool, submitting: bool) -> Job:
    typed = {key_of(override) for override in overrides}
    if submitting and values["smoke"] and "cpu" not in (values["device"], values["hardware"]["name"]):
        # The ranks at hand are those of one compute node, whatever the login node has.
        if "gpus" not in typed and not values["smoke_changes"]:
            values = values | {"gpus": None, "recipe_gpus": values["gpus"]}
        typed |= {"hardware", "device", "gpus"}
    try:
        values = with_workload(values, typed)
        if (settings := settings_of(values)) in (SERVER, OWN_SERVER):
            queued = submitting and settings is OWN_SERVER
            aimed = aim_at_cluster(values | {"gpus": values["gpus"] or 1}) if queued else values
            server = resolve_server(aimed, catalog, typed, here)
            cluster = from_dict(Cluster, values["cluster"]) if queued else None
            return Job(tuple(overrides), server.to_dict(), values["store"], server=server, cluster=cluster)
        spec = resolve(aim_at_cluster(values) if submitting else values, catalog, here, typed)
        if here or submitting:
            check_runs_as_written(spec.model)
    except InputError as error:
        asked = {key: value for key, value in values.items() if key not in (*OUTSIDE_SPEC, "chosen", "recipe_gpus")}
        misfit = error if isinstance(error, LayoutError) else None
        return Job(tuple(overrides), asked, values["store"], refusal=str(error), misfit=misfit)
    cluster = None if here else from_dict(Cluster, values["cluster"])
    rehearsal = from_dict(Rehearsal, values["rehearse"])
    return Job(tuple(overrides), spec.to_dict(), values["store"], spec, cluster=cluster, rehearsal=rehearsal)
