"""`Steps`: the place of each row of a step table in its episode.

Rows are never moved. Each gets its episode's number and its age within it, which serves for
interleaved and shuffled tables too, and needs no sort unless something is wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from evaluators.logs.episodes.rows import DECLARE_EPISODES, ending_flags
from evaluators.logs.loops import count_steps
from evaluators.logs.tables.table import Table
from mcp_gym.aliases import Bools, Floats, Ints

_GIVE_OWN_IDS = "give each episode its own id"


@dataclass(frozen=True)
class Steps:
    """The steps of a log, in the log's own order.

    Attributes
    ----------
    episodes, ages
        For each step: its episode's number from 0, and how many steps come before it there.
    lengths
        For each episode, its number of steps.
    where
        Names a step in an error, given its row.
    terminated, ended
        For each episode: whether it is known to have terminated, and to have ended in any way.
        None if the log has no flags.
    """

    episodes: Ints
    ages: Ints
    lengths: Ints
    where: Callable[[int], str]
    terminated: Bools | None = None
    ended: Bools | None = None

    @classmethod
    def in_order(cls, episodes: Ints, where: Callable[[int], str]) -> "Steps":
        """From the episode of each row, where each episode's rows come in their order in time."""
        ages, lengths = count_steps(episodes, int(episodes.max()) + 1)
        return cls(episodes, ages, lengths, where)

    def with_endings(
        self,
        terminated: Bools | None = None,
        truncated: Bools | None = None,
        done: Bools | None = None,
    ) -> "Steps":
        """With how each episode ended. A flag that the log lacks is None."""
        logged = [flag for flag in (terminated, truncated, done) if flag is not None]
        if not logged:
            return self
        if terminated is None and done is not None and truncated is not None:
            terminated = done & ~truncated
        if terminated is None:  # done alone may stand for a time limit
            terminated = np.zeros(len(self.lengths), bool)
        return replace(self, terminated=terminated, ended=np.logical_or.reduce(logged))

    def sorted_places(self) -> Ints:
        """Where each row would stand, if the rows were sorted by episode and then by age."""
        starts = np.cumsum(self.lengths) - self.lengths
        places: Ints = starts[self.episodes] + self.ages
        return places

    def increments(self, running_totals: Floats) -> Floats:
        """What each step added to its episode's running total."""
        places = self.sorted_places()
        in_order = np.empty_like(running_totals)
        in_order[places] = running_totals
        before = np.where(self.ages == 0, 0.0, in_order[places - 1])
        return running_totals - before


def steps_of_table(table: Table, episodes: Ints) -> Steps:
    """The steps of a table, given each row's episode. None may be missing, repeated or too late."""
    ages_in_order, lengths = count_steps(episodes, int(episodes.max()) + 1)
    ages = ages_in_order
    first_step = 0
    if "step" in table:
        ages = table["step"].counts()
        if ages[0] > 0 and ages.min() > 0:  # the first test spares most logs the second
            first_step = 1
            ages = ages - 1

    def where(row: int) -> str:
        episode_id = table["episode"].cells.iloc[row]
        return f"{table.where(row)}, episode {episode_id}, step {ages[row] + first_step}"

    steps = Steps(episodes, ages, lengths, where)
    if not np.array_equal(ages, ages_in_order) and not _has_each_step_once(steps):
        _refuse_numbering(steps, first_step)
    endings = {
        role: _flagged_episodes(steps, flag, role) for role, flag in ending_flags(table).items()
    }
    return steps.with_endings(**endings)


def _has_each_step_once(steps: Steps) -> bool:
    """Whether every episode has each age below its length exactly once."""
    if (steps.ages >= steps.lengths[steps.episodes]).any():
        return False
    # There are as many places as rows, so a repeated step leaves one of them empty.
    is_filled = np.zeros(len(steps.episodes), bool)
    is_filled[steps.sorted_places()] = True
    return bool(is_filled.all())


def _refuse_numbering(steps: Steps, first_step: int) -> NoReturn:
    order = np.lexsort((steps.ages, steps.episodes))
    expected_ages, _ = count_steps(steps.episodes[order], len(steps.lengths))
    first_wrong = int((steps.ages[order] != expected_ages).argmax())
    row = int(order[first_wrong])
    expected = expected_ages[first_wrong]
    if steps.ages[row] < expected:
        raise ValueError(
            f"{steps.where(row)}: the step appears twice; remove one, or {_GIVE_OWN_IDS}"
        )
    raise ValueError(
        f"{steps.where(row)}: step {expected + first_step} is missing; log every step, counting "
        f"from 0 in all episodes or from 1 in all, or {DECLARE_EPISODES}"
    )


def _flagged_episodes(steps: Steps, flag: Bools, role: str) -> Bools:
    """Which episodes have a flag set. It may be set only on an episode's last step."""
    rows = np.flatnonzero(flag)
    episodes = steps.episodes[rows]
    is_early = steps.ages[rows] != steps.lengths[episodes] - 1
    if is_early.any():
        row = rows[is_early.argmax()]
        is_next = (steps.episodes == steps.episodes[row]) & (steps.ages == steps.ages[row] + 1)
        raise ValueError(
            f"{steps.where(int(is_next.argmax()))}: the episode goes on after it was {role}; "
            f"remove the rows after its end, or {_GIVE_OWN_IDS}"
        )
    flagged = np.zeros(len(steps.lengths), bool)
    flagged[episodes] = True
    return flagged
