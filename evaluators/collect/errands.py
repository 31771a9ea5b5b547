"""What a worker does: take on a job, prove itself, and run a piece of it."""

import hashlib
import threading
import traceback
from typing import NamedTuple

import cloudpickle

from evaluators.collect.blocks import Block
from evaluators.collect.checks.trials import Trial
from evaluators.collect.checks.witness import Disagreement
from evaluators.collect.job import Job, Part
from evaluators.seeding.generators import isolated

DIFFERENT = (
    "a worker sees another env or policy than this process does, as happens after a module is "
    "patched or edited, or when a built env pickles only its constructor's arguments"
)


class Reply(NamedTuple):
    """A worker's episodes and the most telling of them, or why there are none."""

    part: Part | None = None
    worst: tuple[Trial, ...] = ()
    unfit: str = ""
    raised: str = ""


class _Desk(threading.local):
    """A worker keeps the envs of its latest job, and proves itself once for each job."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.digest = b""
        self.proved: set[bytes] = set()


_desk = _Desk()


def run(payload: bytes, errand: Block | Trial) -> Reply:
    """Run and check some episodes of a pickled job, or repeat one that ran elsewhere."""
    try:
        job = _taken_on(payload)
        if job is None or (isinstance(errand, Trial) and not job.repeats(errand)):
            return Reply(unfit=DIFFERENT)
    except Exception as error:
        return Reply(unfit=f"a worker failed where this process did not, with {_summary(error)}")
    if isinstance(errand, Trial):
        return Reply()
    try:
        part = job.play(errand)
        job.check([part])
        places = sorted({episode.place for episode in job.telling(part)})
        return Reply(part, tuple(job.recorded(part, place) for place in places))
    except Disagreement:
        return Reply()
    except Exception as error:
        return Reply(raised=_summary(error))


def _taken_on(payload: bytes) -> Job | None:
    """The job, if its trials come out the same here."""
    digest = hashlib.sha256(payload).digest()
    if digest != _desk.digest:
        earlier, _desk.job, _desk.digest = _desk.job, None, b""
        if earlier is not None:
            earlier.close()
        with isolated():  # loading may import and build things, beside another thread's episodes
            _desk.job, _desk.digest = cloudpickle.loads(payload), digest
    job = _desk.job
    assert job is not None
    if digest not in _desk.proved and not job.repeats(*job.witness.trials):
        return None
    _desk.proved.add(digest)
    return job


def _summary(error: Exception) -> str:
    return " ".join("".join(traceback.format_exception_only(error)).split())
