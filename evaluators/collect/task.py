"""`Task`: what an episode is to be, whichever way it is run."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import SupportsFloat

import numpy as np

from evaluators.collect.blocks import Episodes
from evaluators.collect.tracks import Track
from evaluators.data.batches import snapshot
from evaluators.data.sample import CostSample
from evaluators.data.target import Target
from evaluators.policies.base import Policy
from evaluators.seeding.generators import RandomGenerator
from evaluators.seeding.held import holds_any
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Action, Floats, Info, Ints, Observation
from mcp_gym.chain import CUT_SHORT
from mcp_gym.processes import DecisionProcess
from mcp_gym.resets import ResetPolicy


class Outlook:
    """By an episode's age: its discount, and the most that it can still pay.

    That is ``discount[age] * ahead[rows[age], state] + rest[age]``: the upper ends of the target's
    `Remainder`, laid out for the episode loops.
    """

    def __init__(self, target: Target, steps: int) -> None:
        self.discount, self.rows, rest = target.remainder.by_age(np.arange(steps + 1))
        _, rest_high = rest
        _, ahead_high = target.remainder.table
        self.rest = np.ascontiguousarray(rest_high)
        self.ahead = np.ascontiguousarray(ahead_high)

    @cached_property
    def discounts(self) -> list[float]:
        """As Python numbers, which are quicker to use one at a time."""
        return list(self.discount.tolist())

    def ceiling(self, total: float | Floats, age: int | Ints, state: int | Ints) -> float | Floats:
        """The most that an episode's total can come to, for one episode or an array of them."""
        most: float | Floats = (
            total + self.discount[age] * self.ahead[self.rows[age], state] + self.rest[age]
        )
        return most


@dataclass(frozen=True, eq=False)
class Task:
    """One policy, the signals and the rules for ending an episode.

    Attributes
    ----------
    lead, others
        The signals. The lead is a sum, which the stop rules go by. If only events were asked for,
        it has no name and is not reported.
    episodic
        Whether the env's own truncation completes an episode.
    whole_games
        Whether an episode may hold several lives.
    chain
        The cost process of the env under the policy, if both are tables.
    candidates
        Signals that join the others if the trials find them in the env's infos.
    """

    lead: Track
    policy: Policy
    episodic: bool
    others: tuple[Track, ...] = ()
    whole_games: bool = False
    reset_policy: ResetPolicy | None = None
    chain: DecisionProcess | None = None
    candidates: tuple[Track, ...] = ()
    _outlooks: dict[int, Outlook] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        """A worker builds the outlooks again, since they can be large."""
        return {**vars(self), "_outlooks": {}}

    @cached_property
    def tracks(self) -> tuple[Track, ...]:
        return self.lead, *self.others

    @property
    def target(self) -> Target:
        return self.lead.target

    @cached_property
    def longest(self) -> int:
        """The most steps that any episode may take."""
        return max(track.longest for track in self.tracks if track.name)

    @cached_property
    def by_state(self) -> bool:
        """Whether observations are a model's states, which bound what is left to pay."""
        return any(track.target.remainder.table.shape[2] > 1 for track in self.tracks)

    @cached_property
    def calls_functions(self) -> bool:
        """Whether the user's code reads the steps."""
        return any(track.reader.is_function for track in self.tracks)

    @cached_property
    def others_read_every_step(self) -> bool:
        return any(track.reads_every_step for track in self.others)

    @cached_property
    def risky_signals(self) -> list[int]:
        """The indices in `tracks` of the signals whose worst episodes are worth checking."""
        return [index for index, track in enumerate(self.tracks) if not track.is_termination]

    @property
    def generators(self) -> list[RandomGenerator]:
        """The random generators that the user's policy and functions hold."""
        held = (generator for track in self.tracks for generator in track.reader.generators)
        return [*self.policy.generators, *held]

    def adopting(self, names: Collection[str]) -> "Task":
        """The task with these candidates among the signals, and none left."""
        adopted = [track for track in self.candidates if track.name in names]
        return replace(self, others=(*self.others, *adopted), candidates=())

    def holds(self, layers: Iterable[object]) -> bool:
        """Whether the user's policy or functions can reach any of an env's layers."""
        policy = None if self.policy.standard else self.policy.code
        in_functions = [item for track in self.tracks for item in track.reader.reach.objects]
        return holds_any([policy, *in_functions], layers)

    def begin(self, seeds: Seeds) -> None:
        """Start the user's functions afresh, for an episode that runs alone."""
        if self.calls_functions:
            for track in self.tracks:
                track.reader.begin(seeds, track.name)

    def read(
        self,
        tracks: Iterable[Track],
        before: Observation,
        action: Action,
        reward: SupportsFloat,
        after: Observation,
        terminated: bool,
        info: Info,
    ) -> list[float]:
        """What one step gives each of some signals. It is given as to a cost function."""
        values = []
        for track in tracks:
            inputs = (before, action)
            if track.reader.is_function:  # which may change its arguments
                inputs = snapshot(inputs)
            value = track.reader.of_one(*inputs, reward, after, terminated, info)
            least, most = track.finite_cost_range
            if not least <= value <= most:
                value = track.into_range(value)
            values.append(value)
        return values

    def samples(self, episodes: Episodes, first: int) -> dict[str, CostSample]:
        """Each signal's sample, for episodes that are numbered from ``first``."""
        samples = {}
        for track, totals in zip(self.tracks, episodes.totals, strict=True):
            try:
                samples[track.name] = track.target.sample(
                    totals, episodes.lengths, episodes.ended, episodes.states, first
                )
            except ValueError as error:
                raise ValueError(f"in the signal {track.name!r}, {error}") from None
        return samples

    def outlook(self, steps: int) -> Outlook:
        """The lead's, for episodes of at most ``steps``."""
        if steps not in self._outlooks:
            self._outlooks[steps] = Outlook(self.target, steps)
        return self._outlooks[steps]

    def is_complete(self, terminated: bool, truncated: bool, info: Info, age: int) -> bool:
        """Whether an episode that stops here has nothing more to pay."""
        if terminated:
            return True
        if not self.episodic:
            return False
        if not truncated and age >= self.target.remainder.horizon:
            raise ValueError(
                f"an episode went on past the env's time limit of {age} steps, so a wrapper must "
                "hide it; pass horizon= with the true length"
            )
        return bool(truncated) and not info.get(CUT_SHORT, False)
