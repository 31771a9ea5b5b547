"""Deciding whether saved blocks belong to the run that is being resumed.

Blocks of two policies in one sample would give a certificate that is true of neither. So a saved
block is run again and compared, unless its run was interrupted and has the fingerprint of this
one. Even then the first is run again, to catch a change that the fingerprint does not see.
"""

from collections.abc import Sequence

import numpy as np

from evaluators.collect.blocks import Block, Episodes
from evaluators.collect.job import Job
from evaluators.collect.journal import FORMAT_VERSION, Journal, SavedBlock
from evaluators.results.collection import Engine, Reason

_FALSE_ALARM = 1e-6


class SavedBlocks:
    """A journal, as one job reads it and adds to it."""

    def __init__(self, journal: Journal, job: Job, fingerprint: str) -> None:
        self.journal = journal
        self._job = job
        self._fingerprint = fingerprint
        self._verified_versions: set[int] = set()

    def save(self, block: Block, episodes: Episodes) -> None:
        self.journal.save(SavedBlock(block, episodes, self._fingerprint))

    def has_own_seeds(self, saved: SavedBlock) -> bool:
        """Whether running the block now gives the same episodes. The compiled path's always did."""
        return saved.version == FORMAT_VERSION or self._job.collection.engine is Engine.COMPILED

    def to_verify(self, blocks: Sequence[SavedBlock]) -> dict[Block, SavedBlock]:
        """Those that must be run again, and pass `verify`, before any of them counts."""
        chosen = {}
        versions = set(self._verified_versions)
        for saved in blocks:
            may_have_changed = self.journal.was_finished or saved.fingerprint != self._fingerprint
            if saved.version not in versions or (may_have_changed and self.has_own_seeds(saved)):
                chosen[saved.block] = saved
                versions.add(saved.version)
        return chosen

    def verify(self, saved: SavedBlock, again: Episodes) -> None:
        """Raise unless a saved block agrees with the episodes that it gives now."""
        folder = str(self.journal.folder)
        if self.has_own_seeds(saved):
            if not again.same_as(saved.episodes):
                raise ValueError(
                    f"the episodes in resume={folder!r} cannot be reproduced, so the env or "
                    "policy has changed, or ignores its seed; delete the folder to start again"
                )
        else:
            # Version 1 ran every episode on a few builds of the env, which is wrong if they differ.
            builds_differ = Reason.BUILDS_DIFFER in self._job.collection.reasons
            if builds_differ or _laws_differ(saved.episodes, again):
                raise ValueError(
                    f"the episodes in resume={folder!r} do not follow the law of new ones, so the "
                    "env or policy has changed, or release 0.1.0 ran them wrongly; start again "
                    "elsewhere"
                )
        self._verified_versions.add(saved.version)


def _laws_differ(one: Episodes, other: Episodes) -> bool:
    from scipy.stats import ks_2samp  # which is slow to load

    # In single precision, so that rounding does not tell equal totals apart.
    ours = one.sums[one.lengths > 0].astype(np.float32)
    theirs = other.sums[other.lengths > 0].astype(np.float32)
    if not (ours.size and theirs.size):
        return False
    return bool(ks_2samp(ours, theirs, method="asymp").pvalue < _FALSE_ALARM)
