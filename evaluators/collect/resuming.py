"""Deciding whether saved blocks belong to the run that is being resumed."""

import numpy as np

from evaluators.collect.job import Job
from evaluators.collect.journal import FORMAT_VERSION, SavedBlock
from evaluators.results.collection import Engine, Reason

_FALSE_ALARM = 1e-6


def has_own_seeds(saved: SavedBlock, job: Job) -> bool:
    """Whether running the block now gives the same episodes. The compiled path's always did."""
    return saved.version == FORMAT_VERSION or job.collection.engine is Engine.COMPILED


def verify(saved: SavedBlock, job: Job, folder: object) -> None:
    """Run a saved block again, to catch an env or a policy that has changed since."""
    again = job.run(saved.block)
    if has_own_seeds(saved, job):
        if not again.same_as(saved.episodes):
            raise ValueError(
                f"the episodes in resume={str(folder)!r} cannot be reproduced, so the env or "
                "policy has changed, or ignores its seed; delete the folder to start again"
            )
        return
    from scipy.stats import ks_2samp

    # Version 1 ran every episode on a few builds of the env, which is wrong if builds differ.
    old, new = (e.sums[e.lengths > 0].astype(np.float32) for e in (saved.episodes, again))
    if Reason.BUILDS_DIFFER in job.collection.reasons or (
        old.size and new.size and ks_2samp(old, new, method="asymp").pvalue < _FALSE_ALARM
    ):
        raise ValueError(
            f"the episodes in resume={str(folder)!r} do not follow the law of new ones, so the env "
            "or policy has changed, or release 0.1.0 ran them wrongly; start again elsewhere"
        )
