"""Every form of policy, as one function from a batch of observations to a batch of actions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from evaluators.rollouts.agent import Agent
from evaluators.rollouts.inspection import held_generators, remembers
from evaluators.rollouts.lanes import Lanes, singles, stacked
from evaluators.rollouts.randomness import unmoved
from evaluators.rollouts.stages import Stage, pipeline
from mcp_gym._types import Array, Bools, Floats, Ints
from mcp_gym.processes import policy_table
from mcp_gym.sampling import AliasTable

#: Maps (observations, their lanes, whether each begins an episode) to actions.
Act = Callable[[Array, Ints, Bools], Any]


class Policy(ABC):
    """A policy as the rollout loop sees it."""

    #: Whether it needs the env itself, and not only a model of it.
    needs_env = False
    #: Whether it must see one episode at a time.
    solitary = False

    def __init__(self, facts: dict[str, Any]) -> None:
        self.facts = facts

    @property
    def generators(self) -> list[Any]:
        """The random generators that the policy keeps for itself."""
        return []

    @abstractmethod
    def acting(self, lanes: Lanes, rng: np.random.Generator) -> AbstractContextManager[Act]:
        """The policy's function for one block."""

    def table(self, n_states: int, n_actions: int, vouched: bool = False) -> Floats | None:
        """Action probabilities by state, if they are the whole policy or ``vouched`` to be."""
        return None


def adapt(
    policy: Any, space_pair: tuple[Any, Any], stages: Sequence[Stage], deterministic: bool
) -> Policy:
    """Wrap a user's policy for an env with these spaces, whose wrappers apply ``stages``."""
    observations, actions = space_pair
    if isinstance(policy, Agent) or _from_sb3(policy):
        from evaluators.rollouts.sb3 import AgentPolicy, as_agent

        return AgentPolicy(as_agent(policy, stages), space_pair, deterministic)
    if policy is None:
        if not (isinstance(actions, spaces.Discrete) and actions.n == 1):
            raise ValueError(
                f"no policy is given, but the env offers {actions}; pass a model, a "
                "function, a table or 'random' (--policy)"
            )
        return _Random(actions, {"kind": "none", "name": "the only action"})
    if isinstance(policy, str):
        if policy != "random":
            raise ValueError(
                f"policy must be 'random' if it is a string, got {policy!r}; open a saved agent "
                "with evaluators.sb3.load_agent"
            )
        return _Random(actions, {"kind": "random", "name": "uniformly random actions"})
    if isinstance(policy, type):
        raise TypeError(f"policy is the class {policy.__name__}; pass an instance of it")
    if hasattr(policy, "predict") or callable(policy):
        return _Callable(policy, stages, deterministic)
    if not isinstance(policy, Mapping | Sequence | np.ndarray):
        raise TypeError(f"policy must be a model, a function or a table, got {policy!r}")
    if not all(isinstance(space, spaces.Discrete) for space in space_pair):
        raise ValueError(f"policy is a table, which needs Discrete spaces, got {space_pair}")
    return _Table(policy, observations, actions)


def function_name(value: Any) -> str:
    """``module:name`` for a function, or for an object's class."""
    named = value if hasattr(value, "__name__") else type(value)
    return f"{getattr(named, '__module__', None)}:{named.__name__}"


def _from_sb3(policy: Any) -> bool:
    return any(kind.__module__.startswith("stable_baselines3.") for kind in type(policy).__mro__)


class _Random(Policy):
    def __init__(self, space: Any, facts: dict[str, Any]) -> None:
        super().__init__(facts)
        self._space = space

    @contextmanager
    def acting(self, lanes: Lanes, rng: np.random.Generator) -> Iterator[Act]:
        space = copy.deepcopy(self._space)
        space.seed(int(rng.integers(2**63)))

        def act(observations: Array, lanes: Ints, first: Bools) -> Any:
            if isinstance(space, spaces.Discrete):
                return space.start + rng.integers(space.n, size=len(lanes))
            if isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f":
                size = (len(lanes), *space.shape)
                return rng.uniform(space.low, space.high, size).astype(space.dtype)
            return [space.sample() for _ in lanes]

        yield act

    def table(self, n_states: int, n_actions: int, vouched: bool = False) -> Floats:
        return np.full((n_states, n_actions), 1 / n_actions)


class _Table(Policy):
    def __init__(self, table: Any, observations: Any, actions: Any) -> None:
        if observations.start or actions.start:
            raise ValueError("policy is a table, which needs Discrete spaces that start at 0")
        self._table = policy_table(table, int(observations.n), int(actions.n))
        plain = self._table.argmax(axis=1) if self._table.max(axis=1).min() == 1 else table
        listed = [plain[state] for state in range(len(self._table))]
        super().__init__({"kind": "table", "name": "a table", "table": np.array(listed).tolist()})

    @contextmanager
    def acting(self, lanes: Lanes, rng: np.random.Generator) -> Iterator[Act]:
        sampler, actions = AliasTable.of(self._table)
        yield lambda observations, lanes, first: actions[sampler.draw(observations, rng)]

    def table(self, n_states: int, n_actions: int, vouched: bool = False) -> Floats:
        return self._table


class _Callable(Policy):
    """A function of one observation, or an object with SB3's ``predict``."""

    def __init__(self, policy: Any, stages: Sequence[Stage], deterministic: bool) -> None:
        super().__init__({"kind": "function", "name": function_name(policy)})
        self._policy, self._stages = policy, stages
        self._deterministic = deterministic
        self.solitary = self.facts["memory"] = not hasattr(policy, "predict") and remembers(policy)

    @property
    def generators(self) -> list[Any]:
        return held_generators(self._policy)

    @contextmanager
    def acting(self, lanes: Lanes, rng: np.random.Generator) -> Iterator[Act]:
        yield self._act(lanes.size)

    def _act(self, size: int) -> Act:
        prepare = pipeline(self._stages, size)
        if hasattr(self._policy, "predict"):
            return self._predicting(prepare)

        def act(observations: Array, lanes: Ints, first: Bools) -> Any:
            if self._stages:
                observations = _unbatched(prepare(observations, lanes, first))
            return list(map(self._policy, singles(observations)))

        return act

    def _predicting(self, prepare: Act) -> Act:
        """Always pass every lane, since the object may keep a state for each."""
        kept: dict[str, Any] = {}

        def act(observations: Array, lanes: Ints, first: Bools) -> Any:
            if not kept:  # a block opens all the lanes that it will use at once
                kept.update(all=observations.copy(), state=None)
            kept["all"][lanes] = observations
            every = np.arange(len(kept["all"]))
            starts = np.isin(every, lanes[first])
            actions, kept["state"] = self._policy.predict(
                prepare(kept["all"].copy(), every, starts),
                state=kept["state"],
                episode_start=starts,
                deterministic=self._deterministic,
            )
            actions = _unbatched(actions)
            if np.ndim(actions) == 0 or len(actions) != len(every):
                raise ValueError(
                    f"policy.predict must return one action for each of {len(every)} "
                    f"observations, got {actions!r}; for one at a time, pass a plain function"
                )
            return actions[lanes]

        return act

    def table(self, n_states: int, n_actions: int, vouched: bool = False) -> Floats | None:
        if not vouched:
            return None
        act, every = self._act(n_states), np.arange(n_states)
        actions = unmoved(lambda: act(every, every, every >= 0), self.generators)
        if actions is None or not np.array_equal(actions, act(every[::-1], every, every < 0)[::-1]):
            return None
        return policy_table(np.ravel(actions), n_states, n_actions)


def _unbatched(batch: Any) -> Any:
    """A dict or tuple of batches, as a batch of dicts or tuples."""
    if isinstance(batch, dict):
        rows = zip(*map(_unbatched, batch.values()), strict=True)
        return stacked(spaces.Dict(), [dict(zip(batch, row, strict=True)) for row in rows])
    if isinstance(batch, tuple):
        return stacked(spaces.Dict(), list(zip(*map(_unbatched, batch), strict=True)))
    return np.asarray(batch)
