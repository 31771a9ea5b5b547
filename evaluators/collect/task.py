"""`Task`: what an episode is to be, whichever way it is run."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.collect.blocks import Episodes
from evaluators.collect.tracks import Track
from evaluators.data.batches import snapshot
from evaluators.data.sample import CostSample
from evaluators.data.target import Target
from evaluators.policies.base import Policy
from evaluators.seeding.held import holds_any
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Info
from mcp_gym.chain import CUT_SHORT
from mcp_gym.processes import DecisionProcess
from mcp_gym.resets import ResetPolicy


class Outlook:
    """By an episode's age: its discount, and the most that it can still pay."""

    def __init__(self, target: Target, steps: int) -> None:
        self.discount, self.rows, rest = target.remainder.by_age(np.arange(steps + 1))
        self.rest = np.ascontiguousarray(rest[1])
        self.ahead = np.ascontiguousarray(target.remainder.table[1])

    @cached_property
    def discounts(self) -> list[float]:
        """As Python numbers, which are quicker to use one at a time."""
        return list(self.discount.tolist())

    def ceiling(self, total: Any, age: Any, state: Any) -> Any:
        """The most that an episode can come to. Serves one episode, and arrays of them."""
        return total + self.discount[age] * self.ahead[self.rows[age], state] + self.rest[age]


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

    def __getstate__(self) -> dict[str, Any]:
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
        """Whether observations are the states that some remainder goes by."""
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
        """The places among `tracks` of those whose worst episodes are worth checking."""
        return [index for index, track in enumerate(self.tracks) if not track.is_termination]

    @property
    def generators(self) -> list[Any]:
        held = (generator for track in self.tracks for generator in track.reader.generators)
        return [*self.policy.generators, *held]

    def adopting(self, names: Collection[str]) -> "Task":
        """With these candidates among the signals, and none left."""
        adopted = [track for track in self.candidates if track.name in names]
        return replace(self, others=(*self.others, *adopted), candidates=())

    def holds(self, layers: Iterable[object]) -> bool:
        """Whether the user's policy or functions can reach any of an env's layers."""
        policy = None if self.policy.standard else self.policy.code
        return holds_any([policy, *(track.reader.spec for track in self.tracks)], layers)

    def begin(self, seeds: Seeds) -> None:
        """Start the user's functions afresh, for an episode that runs alone."""
        for track in self.tracks if self.calls_functions else ():
            track.reader.begin(seeds, track.name)

    def read(self, tracks: Iterable[Track], before: Any, action: Any, *rest: Any) -> list[float]:
        """What one step gives each of some signals. The rest are as for `StepCost.of_one`."""
        values = []
        for track in tracks:
            # A function may do as it likes with its arguments.
            own = snapshot((before, action)) if track.reader.is_function else (before, action)
            value = track.reader.of_one(*own, *rest)
            least, most = track.finite_cost_range
            values.append(value if least <= value <= most else track.into_range(value))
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
        if steps not in self._outlooks:
            self._outlooks[steps] = Outlook(self.target, steps)
        return self._outlooks[steps]

    def is_complete(self, terminated: bool, truncated: bool, info: Info, age: int) -> bool:
        """Whether an episode that stops here has nothing more to pay."""
        if terminated or not self.episodic:
            return bool(terminated)
        if not truncated and age >= self.target.remainder.horizon:
            raise ValueError(
                f"an episode went on past the env's time limit of {age} steps, so a wrapper must "
                "hide it; pass horizon= with the true length"
            )
        return bool(truncated) and not info.get(CUT_SHORT, False)
