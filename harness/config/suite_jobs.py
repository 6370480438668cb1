"""Turns `suite=NAME` into jobs: sized to `suite.max_gpus`, and each with the overrides that its workload takes."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from harness.config.catalog import Catalog, Values
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.overrides import expand, key_of
from harness.config.suite import Entry, Suite, gpu_limit, job_names, read_suite
from harness.config.support import working_precisions
from harness.config.workloads import SYSTEM_BENCH, settings_of, takes, with_workload

Compose = Callable[[Sequence[str]], Job]
_NOT_FOR_A_SUITE = {
    **dict.fromkeys(("workload", "recipe", "model", "precision"), "Write a suite of your own, or run that job alone"),
    **dict.fromkeys(("gpus", "budget.usd", "budget.days"), "Size it with suite.max_gpus"),
    "repeats": "It judges one run of each job: run it again, or submit it with --again",
}


class _LeftOut(Exception):
    """The suite does not mean to run this job here."""


def names_suite(overrides: Sequence[str]) -> bool:
    return any(key_of(word).partition(".")[0] in ("suite", "suite_job") for word in overrides)


def suite_jobs(
    overrides: Sequence[str], compose: Compose, config_dir: str | None, *, here: bool, rehearsing: bool
) -> list[Job]:
    """`compose` makes the job for any overrides. With `here`, a node is this machine."""
    catalog = Catalog(config_dir)
    suite, typed = _named(overrides, catalog)
    sizer = _Sizer(suite, typed, catalog, compose, config_dir, here, rehearsing)
    sizer.expanded(typed)
    jobs, left_out, first = {}, [], []
    for entry in suite.entries:
        try:
            for name, job in sizer.jobs(entry):
                if isinstance(job, _LeftOut):
                    left_out.append((name, str(job)))
                else:
                    jobs[name] = job
                    first += [name] * entry.first
        except InputError as error:
            raise InputError(f"suite {suite.name}, job {entry.name}: {error}") from None
    if not jobs:
        raise InputError(
            f"suite {suite.name} has no job to run: {left_out[-1][0]} is left out, since {left_out[-1][1]}."
        )
    if idle := [word for word in (*typed, *suite.overrides) if word not in sizer.taken]:
        raise InputError(f"{key_of(idle[0])} would do nothing: no job of suite {suite.name} takes it.")
    suite = dataclasses.replace(suite, left_out=tuple(left_out), first_jobs=tuple(first))
    return [in_suite(job, suite, name) for name, job in jobs.items()]


def in_suite(job: Job, suite: Suite, name: str) -> Job:
    return dataclasses.replace(
        job,
        config=job.config | {"suite": suite.name, "suite_job": name},
        spec=job.spec and dataclasses.replace(job.spec, suite=suite.name, suite_job=name),
        server=job.server and dataclasses.replace(job.server, suite=suite.name, suite_job=name),
        suite=suite,
        misfit=None,
    )


def _named(overrides: Sequence[str], catalog: Catalog) -> tuple[Suite, list[str]]:
    """The suite with the limit that was typed, and the other overrides."""
    own = {key_of(word): word.partition("=")[2].strip("'\"") for word in overrides if names_suite([word])}
    if unknown := own.keys() - {"suite", "suite.max_gpus"}:
        raise InputError(f"{min(unknown)} cannot be set. A suite takes suite=NAME and suite.max_gpus=N.")
    if "suite" not in own:
        raise InputError("suite.max_gpus needs a suite, such as suite=gb300.")
    suite, others = read_suite(catalog, own["suite"]), [word for word in overrides if not names_suite([word])]
    if key := next((key for key in map(key_of, others) if key in _NOT_FOR_A_SUITE), None):
        raise InputError(f"{key} does not go with a suite. {_NOT_FOR_A_SUITE[key]}.")
    if "suite.max_gpus" in own:
        suite = dataclasses.replace(suite, max_gpus=gpu_limit("suite.max_gpus", own["suite.max_gpus"]))
    return suite, others


@dataclass
class _Sizer:
    suite: Suite
    typed: Sequence[str]
    catalog: Catalog
    compose: Compose
    config_dir: str | None
    here: bool
    rehearsing: bool
    taken: set[str] = field(default_factory=set)

    def expanded(self, words: Sequence[str]) -> list[str]:
        try:
            return expand(words, self.catalog.options, False, self.config_dir)[0]
        except InputError as error:
            if "has several values" in str(error):
                raise InputError(f"{str(error).partition('. Add')[0]}, and a suite is no sweep.") from None
            raise

    def jobs(self, entry: Entry) -> Iterator[tuple[str, Job | _LeftOut]]:
        try:
            words, job = self._sized(entry)
        except _LeftOut as why:
            yield from ((name, why) for name in job_names(entry))
            return
        if not entry.precisions:
            yield entry.name, job
        for name, precision in zip(job_names(entry), entry.precisions, strict=False):
            yield name, self._lacks(job, precision) or self._checked([*words, f"precision={precision}"])

    @functools.cached_property
    def _smoke(self) -> bool:
        return bool(self._values([word for word in self._for_all if key_of(word) == "smoke"])["smoke"])

    @property
    def _for_all(self) -> list[str]:
        return [*self.suite.overrides, *self.typed]

    def _limit(self, entry: Entry) -> int | None:
        return min(filter(None, (self.suite.max_gpus, entry.max_gpus)), default=None)

    def _values(self, words: Sequence[str]) -> Values:
        return with_workload(self.catalog.compose(self.expanded(_last_of_each(words))), set(map(key_of, words)))

    def _sized(self, entry: Entry) -> tuple[list[str], Job]:
        own, limit = list(entry.overrides), self._limit(entry)
        workload = [word for word in self.suite.overrides if key_of(word) == "workload"]
        recipes = [self._values([*workload, f"recipe={name}", *own]) for name in entry.recipes]
        settings = settings_of(recipes[0] if recipes else self._values([*workload, *own]))
        shared, typed = (
            [w for w in words if takes(settings, key_of(w))] for words in (self.suite.overrides, self.typed)
        )
        self.taken.update(shared, typed)
        if settings is SYSTEM_BENCH and (self.rehearsing or self._smoke):
            raise _LeftOut(f"the system benchmark has no {'rehearsal' if self.rehearsing else 'smoke run'}")
        recipe, gpus = self._best_recipe(entry, recipes) if recipes else (None, None)
        words = [*[f"recipe={recipe}"] * bool(recipe), *shared, *own, *typed]
        words += [f"gpus={gpus}"] * bool(gpus and not self._smoke)
        job = self._checked(words)
        if entry.gpus and not entry.recipes and job.spec and not self._smoke:
            words += [f"gpus={self._whole_nodes(entry, job)}"]
            job = self._checked(words)
        elif limit and job.spec and job.spec.gpus > limit:
            raise _LeftOut(f"it needs {job.spec.gpus} GPUs, and suite.max_gpus is {limit}")
        if job.spec and job.spec.gpus < entry.min_gpus and not self._smoke:
            raise _LeftOut(f"it is for {entry.min_gpus} GPUs or more, and would get {job.spec.gpus}")
        return words, job

    def _best_recipe(self, entry: Entry, candidates: Sequence[Values]) -> tuple[str, int | None]:
        """The recipe that uses the most GPUs, and its size if that is not its own. Of equals, the one grown least."""
        if entry.gpus == "node":
            raise InputError("gpus: node does not go with recipes, which have sizes of their own.")
        limit, sized = self._limit(entry), []
        for values in candidates:
            own = values["gpus"] or 1
            if not limit or own <= limit:
                sized.append((limit // own * own if limit and entry.gpus == "max" else own, own, values))
        if not sized:
            least = min(values["gpus"] for values in candidates)
            raise _LeftOut(f"it needs {least} GPUs, and suite.max_gpus is {limit}")
        gpus, own, values = max(sized, key=lambda each: each[:2])
        return values["recipe"], gpus if gpus != own else None

    def _whole_nodes(self, entry: Entry, job: Job) -> int:
        assert job.spec
        limit, stated = self._limit(entry), job.cluster and job.cluster.gpus_per_node
        node = job.spec.gpus if self.here else stated or job.spec.hardware.gpus_per_node or job.spec.gpus
        if not limit or limit <= node:
            return min(limit or node, node)
        return limit // node * node if entry.gpus == "max" else node

    def _checked(self, words: Sequence[str]) -> Job:
        if (job := self.compose(_last_of_each(words))).repeats > 1:
            raise InputError(f"repeats does not go with a suite. {_NOT_FOR_A_SUITE['repeats']}.")
        return job

    def _lacks(self, job: Job, precision: str) -> _LeftOut | None:
        """A CPU emulates any format."""
        scaling = self.catalog.option("precision", precision)["scaling"]
        if not job.spec or job.spec.device == "cpu" or scaling in (None, "none", *working_precisions(job.spec)):
            return None
        return _LeftOut(f"backend={job.spec.backend.name} has no {precision} kernel for {job.spec.hardware.name}")


def _last_of_each(words: Sequence[str]) -> list[str]:
    return list({key_of(word): word for word in words}.values())
