"""What a step costs: the negated reward, an info key, termination, or a user's function.

A step is given as the arguments of a cost function: the observation ``before`` it, the ``action``,
the ``reward``, the observation ``after`` it, ``terminated`` and ``info``.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, SupportsFloat

import numpy as np

from evaluators.collect import batched_costs
from evaluators.collect.reach import Reach
from evaluators.data.batches import singles, snapshot
from evaluators.policies.batched import Batched
from evaluators.policies.introspection import refuse_hidden_reset, reset_method
from evaluators.seeding.generators import DrawWatch, RandomGenerator, isolated, seed_each
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Step
from evaluators.simulators.infos import numbers_under
from mcp_gym.aliases import Action, Array, Floats, Info, Ints, Observation
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import StepRange

INFO_PREFIX = "info:"
_NUMBERS = (float, int, np.floating)


@dataclass(frozen=True)
class CostReader:
    """Reads a cost from each step.

    Attributes
    ----------
    spec
        The ``cost=`` argument: a name or a function.
    lenient
        Whether a step that lacks the info key costs nothing. Otherwise it is an error.
    """

    spec: Any = "reward"
    lenient: bool = False

    def __post_init__(self) -> None:
        if self.is_function or self.spec in ("reward", "termination") or self.key:
            return
        self._refuse_spec(
            "cost must be 'reward', 'termination', 'info:KEY' or a function of (observation, "
            "action, reward, next_observation, terminated, info)"
        )

    def __reduce__(self) -> tuple[type["CostReader"], tuple[object, bool]]:
        # Without the cached properties, so that a worker finds the generators of its own modules.
        return type(self), (self.spec, self.lenient)

    @cached_property
    def is_function(self) -> bool:
        return callable(self.spec)

    @cached_property
    def key(self) -> str:
        """The info key that it reads, or "" if it reads none."""
        return info_key(self.spec)

    @cached_property
    def generators(self) -> list[RandomGenerator]:
        """The random generators that the user's function holds."""
        return held_generators(self.spec)

    @cached_property
    def reset(self) -> Callable[[], object] | None:
        """The ``reset()`` of the user's function, if it has one."""
        function = self.spec.function if isinstance(self.spec, Batched) else self.spec
        refuse_hidden_reset(function)
        return reset_method(function)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.spec)

    @cached_property
    def may_remember(self) -> bool:
        """Whether the user's function may count on seeing one episode's steps, in order.

        One that is `batched` has been declared not to, unless it has a ``reset()``.
        """
        if self.reset is not None:
            return True
        return not isinstance(self.spec, Batched) and self.reach.may_remember

    @property
    def function_name(self) -> str:
        return str(getattr(self.spec, "__name__", type(self.spec).__name__))

    @property
    def words(self) -> str:
        """What a report or an error calls it."""
        if self.is_function:
            return f"cost from {self.function_name}()"
        if self.key:
            return f"cost in info[{self.key!r}]"
        if self.spec == "reward":
            return "negated reward"
        return "cost of 1 for termination (of any kind, success included)"

    def known_range(self, of_reward: StepRange | None, ours: bool) -> StepRange | None:
        """The proved range of this cost, given that of the negated reward."""
        if self.spec == "termination":
            return StepRange((0.0, 0.0), (1.0, 1.0))
        if self.is_reward(ours):
            return of_reward
        return None

    def is_reward(self, ours: bool) -> bool:
        """Whether this is the negated reward. Our own envs repeat that as ``info["cost"]``."""
        return bool(self.spec == "reward" or (ours and self.key == "cost"))

    def is_given(self, info: Info) -> bool:
        """Whether a step's info has a finite number under the key."""
        value = np.asarray(info.get(self.key))
        return _is_one_number(value) and bool(np.isfinite(value).all())

    def begin(self, seeds: Seeds, name: str = "cost") -> None:
        """Start a cost function afresh, for an episode that runs alone."""
        if not self.is_function:
            return
        seed_each(self.generators, seeds.shared, name)
        if self.reset is not None:
            self.reset()

    def of_one(
        self,
        before: Observation,
        action: Action,
        reward: SupportsFloat,
        after: Observation,
        terminated: bool,
        info: Info,
    ) -> float:
        """The cost of one step. ``before`` and ``action`` must be snapshots."""
        if self.is_function:
            return as_number(self.call(before, action, reward, after, terminated, info), self.words)
        if self.key:
            return as_number(self._from_info(info), self.words)
        if self.spec == "reward":
            return -as_number(reward)
        return float(terminated)

    def of_many(self, before: Array, actions: Array | Sequence[Action], step: Step) -> Floats:
        """The cost of each lane's step."""
        if self.spec == "reward":
            return -step.rewards
        if self.spec == "termination":
            return step.terminated.astype(np.float64)
        costs = self._at_once(before, actions, step)
        if costs is None:
            return self._row_by_row(before, actions, step)
        return costs

    def call(
        self,
        before: Observation,
        action: Action,
        reward: SupportsFloat,
        after: Observation,
        terminated: bool,
        info: Info,
    ) -> object:
        """What the user's function returns for one step."""
        arguments = (before, action, as_number(reward), snapshot(after), bool(terminated))
        if isinstance(self.spec, Batched):
            return batched_costs.of_one(self.spec, arguments, info)
        return self.spec(*arguments, info)

    def on_model(self, process: DecisionProcess, ours: bool) -> DecisionProcess | None:
        """The process with this cost, or None if its transitions are seen not to determine it.

        No order of the table need bring out a function's memory, so first ask `may_remember`.
        """
        if self.is_reward(ours):
            return process
        if self.key:
            return None
        reachable = np.flatnonzero(process.reachable[process.outcomes.state])
        shuffled = np.random.default_rng(0).permutation(reachable)
        costs = np.zeros(len(process.outcomes.cost))
        with isolated(self.generators), DrawWatch(self.generators) as watch:
            try:
                costs[reachable] = self._of_outcomes(process, reachable)
                # Another order shows any memory of earlier calls.
                again = self._of_outcomes(process, shuffled)
            except Exception:  # the env may never take that step; if it does, it raises there
                return None
            is_fixed = np.array_equal(costs[shuffled], again) and not watch.drew()
        if not (is_fixed and np.isfinite(costs).all()):
            return None
        return process.with_costs(costs)

    def _of_outcomes(self, process: DecisionProcess, rows: Ints) -> Floats:
        """The costs of some rows of a model's table."""
        outcomes = process.outcomes.take(rows)
        step = Step(
            observations=outcomes.next_state,
            rewards=0.0 - outcomes.cost,  # which, unlike negation, gives no -0.0
            terminated=outcomes.terminal,
            truncated=outcomes.terminal,
            infos=[_NoInfo()] * len(rows),
            taken=0,
        )
        return self.of_many(outcomes.state, outcomes.action, step)

    def _at_once(
        self, before: Array, actions: Array | Sequence[Action], step: Step
    ) -> Floats | None:
        """The lanes' numbers from a batched function or an array in info, if all are there."""
        if isinstance(self.spec, Batched):
            return batched_costs.of_many(self.spec, before, actions, step)
        if not self.key:
            return None
        found = numbers_under(self.key, step.infos)
        if found is None:
            return None
        values, given = found
        if not (self.lenient or given.all()):
            return None
        return np.where(given, values, 0.0)

    def _row_by_row(self, before: Array, actions: Array | Sequence[Action], step: Step) -> Floats:
        batches = (before, actions, step.rewards, step.observations, step.terminated, step.infos)
        columns = [singles(batch) for batch in batches]
        return np.fromiter(map(self.of_one, *columns), np.float64, len(before))

    def _from_info(self, info: Info) -> object:
        if self.key in info:
            return info[self.key]
        if self.lenient:
            return 0.0
        raise ValueError(
            f"cost={self.spec!r} needs info[{self.key!r}] at every step, but a step's info has "
            f"only {list(info)}; report 0.0 on steps that cost nothing"
        )

    def _refuse_spec(self, rule: str) -> NoReturn:
        error = ValueError if isinstance(self.spec, str) else TypeError
        raise error(f"{rule}, got {self.spec!r}")


class _NoInfo(Mapping[str, object]):
    """The info of a model's transition. Any use shows that the cost needs the env."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise _ReadsInfo

    __getitem__ = __iter__ = __len__ = _refuse


class _ReadsInfo(Exception):
    """Not a KeyError, which ``info.get`` would swallow."""


def info_key(source: object) -> str:
    """The KEY of "info:KEY", or "" for any other source."""
    if isinstance(source, str) and source.startswith(INFO_PREFIX):
        return source.removeprefix(INFO_PREFIX)
    return ""


def as_number(value: object, what: str = "reward") -> float:
    """A number, or an array of one, as a float. ``what`` names it in the error."""
    if isinstance(value, _NUMBERS):
        return float(value)
    array = np.asarray(value)
    if not _is_one_number(array):
        raise TypeError(f"the {what} must be one number per step, got {value!r}")
    return float(array.item())


def _is_one_number(array: Array) -> bool:
    return array.size == 1 and array.dtype.kind in "fiub"
