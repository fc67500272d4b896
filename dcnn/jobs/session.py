"""Open what a run needs, and close it afterwards: its directory, its scheduler, its driver."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import dask

from dcnn.core.errors import InputError, RunError
from dcnn.core.options import Options, Resources
from dcnn.data.staging import is_as_staged, state_names
from dcnn.engine.capacity import Capacity
from dcnn.engine.checkpoint import Checkpoint
from dcnn.engine.cluster import LateEngine, is_given_a_cluster
from dcnn.engine.driver import Driver
from dcnn.engine.files import Place
from dcnn.engine.job import Job
from dcnn.engine.pieces import StagingDamaged
from dcnn.engine.progress import Watcher
from dcnn.engine.scheduler import Engine, InProcess
from dcnn.engine.workspace import Workspace, claim
from dcnn.io import publishing
from dcnn.io.describing import Description
from dcnn.io.fingerprint import files_of, fingerprint, reachable_files
from dcnn.io.reading import Input
from dcnn.jobs.plan import Plan
from dcnn.kernels.warming import announcing_compilation

if TYPE_CHECKING:
    from dcnn.engine.workers import Supervised

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def open_job(
    opened: list[Input],
    description: Description,
    options: Options,
    resources: Resources,
    late: LateEngine,
    outputs: list[str],
    workers_write: bool,
    overwrite: bool,
    watcher: Watcher,
) -> Iterator[Job]:
    plan_for = partial(Plan.of, description, options)
    if is_given_a_cluster(resources):  # its workers are judged once they are known
        plan = plan_for(Capacity(1, 1, 2**62))
    else:
        plan = plan_for(Capacity.asked(resources))
    plan.check_memory()
    stages = any(demand.staged for demand in plan.demands.values())
    with _explained(), ExitStack() as stack:
        workspace, driver = None, Driver(watcher)
        if location := resources.checkpoint:
            root = Place.of(os.fspath(location))
            publishing.check_apart(root, files_of(opened), "checkpoint")
            identity = fingerprint(opened, description, options)
            workspace = stack.enter_context(_kept(root, identity, outputs, overwrite))
            driver = _checkpointed(workspace, watcher)
        elif stages:
            workspace = stack.enter_context(_temporary(watcher))
        if workspace and not workspace.resumed:
            plan.check_disk(workspace.root, description.sources)
        engine = stack.push(late).get()
        shared = [str(workspace.marker)] if workspace and (stages or workers_write) else []
        _provision(engine, plan, plan_for, shared + (reachable_files(opened) if stages else []))
        job, count = Job(description.problem, options, engine, driver, workspace), len(plan.demands)
        if workspace and workspace.resumed and not all(item.path for item in opened):
            with _saving(driver, count):
                variables, sources = description.problem.variables, description.sources
                is_same = all(is_as_staged(job, own, sources[own.name]) for own in variables)
            if not is_same:
                workspace = workspace.restarted(overwrite)
                job = replace(job, workspace=workspace, driver=_checkpointed(workspace, watcher))
        with announcing_compilation(watcher.note), _saving(job.driver, count):
            yield job


def reserve(job: Job, output: str) -> None:
    """Call before writing `output`, so that this run may replace it if it has to resume."""
    if job.workspace is not None and job.driver.is_checkpointed:
        job.driver.save()
        publishing.reserve(output, job.workspace.identity)


@contextmanager
def _kept(root: Place, identity: str, outputs: list[str], overwrite: bool) -> Iterator[Workspace]:
    """A workspace that outlives a crash, even one just after an output has appeared."""
    if any(root.is_inside(Place.of(output)) for output in outputs):
        raise InputError(f"The checkpoint {root} lies inside the output. Choose another name.")
    with claim(root, identity, overwrite) as workspace:
        for output in outputs:
            if not overwrite and publishing.reservation(output) != workspace.identity:
                publishing.refuse_existing(output)
        yield workspace
    for output in outputs:
        publishing.release(output)


@contextmanager
def _temporary(watcher: Watcher) -> Iterator[Workspace]:
    parent = dask.config.get("temporary-directory", None)
    with tempfile.TemporaryDirectory(prefix="dcnn-", dir=parent) as scratch:
        watcher.note(f"Scratch is in {scratch} until the run ends.")
        with claim(Place.of(scratch) / "run", "", False) as workspace:
            yield workspace


def _checkpointed(workspace: Workspace, watcher: Watcher) -> Driver:
    watcher.note(f"Checkpoints and scratch are in {workspace.root} until the run succeeds.")
    if workspace.resumed:
        watcher.note("Resuming from the checkpoint.")
    checkpoint = Checkpoint(workspace.place("states", workspace.identity), workspace.confirm)
    return Driver(watcher, checkpoint, workspace.resumed)


def _provision(
    engine: Engine, plan: Plan, plan_for: Callable[[Capacity], Plan], paths: list[str]
) -> None:
    """Check the workers, and tell the engine how much it may cache."""

    def budget(capacity: Capacity) -> int:
        own = plan_for(capacity)
        own.check_memory()
        return own.cache_bytes

    if isinstance(engine, InProcess):
        engine.cache_bytes = min(engine.cache_bytes, plan.cache_bytes)
    else:
        cast("Supervised", engine).require(paths, budget)


@contextmanager
def _saving(driver: Driver, variables: int) -> Iterator[None]:
    """However a run is cut short, keep what it has done."""
    try:
        yield
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to report
            driver.save()
        if isinstance(error, StagingDamaged):
            driver.forget(*(name for own in range(variables) for name in state_names(own)))
        raise


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise RunError(
            "The run is out of memory. Lower --rank, or use a larger machine."
        ) from error
    except OSError as error:
        cause = "The disk is full" if error.errno in _NO_ROOM else "A file or a connection failed"
        raise RunError(
            f"{cause} ({error}). Once that is mended, the same command again resumes."
        ) from error
