"""The ``workers=`` argument, and whether a job may use it."""

import warnings
from concurrent.futures import Executor

from evaluators.collect.job import Job
from evaluators.collect.workers import pool
from evaluators.results.collection import Engine, Supply
from mcp_gym import checks as check

#: A number of processes, of which 1 means only this one; the user's executor; or None, the default,
#: which shares the work between this process and the spare cores when that pays.
WorkersOption = int | Executor | None

_MOST_WORKERS = 4096
_STACKLEVEL = 7  # out of this package


def checked_workers(workers: object) -> WorkersOption:
    if hasattr(workers, "get_executor"):  # a Dask client; identical blocks must not be merged
        workers = workers.get_executor(pure=False)
    if workers is None or isinstance(workers, Executor):
        return workers
    return check.integer("workers (unless an Executor)", workers, most=_MOST_WORKERS)


def may_use_workers(job: Job, workers: WorkersOption) -> bool:
    """Whether the job may leave this process. If not, a user who asked for that is told why."""
    collection = job.collection
    if workers == 1:
        return False
    if not collection.reproducible:
        _warn_if_asked(
            workers,
            "the episodes cannot be reproduced, so no worker could show that it runs the same "
            "ones; they run in this process",
        )
        return False
    if isinstance(workers, Executor):
        return True
    if collection.engine is Engine.COMPILED:  # it has its own threads
        return False
    if workers is None and (collection.supply is Supply.GIVEN or not pool.spare_cores()):
        return False
    device = job.accelerator()
    if device is not None:
        _warn_if_asked(
            workers,
            f"the policy or the env is on {device}, and each worker would put a copy there, so "
            "the episodes run in this process; move it to the CPU to use workers",
        )
        return False
    return True


def _warn_if_asked(workers: WorkersOption, message: str) -> None:
    if workers is not None:
        warnings.warn(message, stacklevel=_STACKLEVEL)
