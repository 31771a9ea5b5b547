"""What runs in a worker: loading a job, showing that it is the same there, and running a piece."""

import hashlib
import threading
import traceback
from typing import NamedTuple

import cloudpickle

from evaluators.collect.blocks import Block
from evaluators.collect.checks.rechecks import Disagreement
from evaluators.collect.checks.trials import Trial
from evaluators.collect.job import Job, Part
from evaluators.seeding.generators import isolated

SEES_OTHER_CODE = (
    "a worker sees another env or policy than this process does, as happens after a module is "
    "patched or edited, or when a built env pickles only its constructor's arguments"
)


class Reply(NamedTuple):
    """A worker's answer. It is empty if a challenge was met, or if a piece failed its checks.

    Attributes
    ----------
    part, extremes
        The episodes that it ran, and the most extreme of them step by step.
    mismatch
        Why it cannot run this job at all.
    error
        The exception that an episode raised. It travels as text, since it may not unpickle.
    """

    part: Part | None = None
    extremes: tuple[Trial, ...] = ()
    mismatch: str = ""
    error: str = ""


def serve(pickled_job: bytes, request: Block | Trial) -> Reply:
    """Run and check some episodes, or repeat one that ran elsewhere."""
    try:
        job = _cache.load(pickled_job)
        if job is None:
            return Reply(mismatch=SEES_OTHER_CODE)
        if isinstance(request, Trial):
            return Reply() if job.repeats(request) else Reply(mismatch=SEES_OTHER_CODE)
    except Exception as error:
        return Reply(mismatch=failed_only_there(_summary(error)))

    try:
        part = job.play(request)
        job.check([part])
        places = sorted({extreme.place for extreme in job.extremes(part)})
        return Reply(part, extremes=tuple(job.recorded(part, place) for place in places))
    except Disagreement:
        return Reply()
    except Exception as error:
        return Reply(error=_summary(error))


def failed_only_there(error: str) -> str:
    return f"a worker failed where this process did not, with {error}"


def _summary(error: Exception) -> str:
    return " ".join("".join(traceback.format_exception_only(error)).split())


class _JobCache(threading.local):
    """A worker keeps the envs of its latest job, and repeats each job's trials only once."""

    def __init__(self) -> None:
        self._job: Job | None = None
        self._digest = b""
        self._passed: set[bytes] = set()

    def load(self, pickled_job: bytes) -> Job | None:
        """The job, or None if its trials come out differently here."""
        digest = hashlib.sha256(pickled_job).digest()
        if self._job is None or digest != self._digest:
            self._close()
            # Loading may import and build things, beside another thread's episodes.
            with isolated():
                self._job = cloudpickle.loads(pickled_job)
            self._digest = digest
        job = self._job
        assert job is not None
        if digest not in self._passed and not job.repeats(*job.rechecks.trials):
            return None
        self._passed.add(digest)
        return job

    def _close(self) -> None:
        job = self._job
        self._job = None  # first, since closing may raise
        if job is not None:
            job.close()


_cache = _JobCache()
