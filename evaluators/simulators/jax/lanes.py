"""A `JaxEnv` stepped many episodes at a time, for a policy or a signal that runs in Python."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from evaluators.data.batches import as_columns, as_rows, is_array
from evaluators.seeding.seeds import Seeds
from evaluators.simulators import known
from evaluators.simulators.base import Lanes, Step
from evaluators.simulators.infos import VectorInfos
from evaluators.simulators.jax.dynamics import Episode, Fault, Stepped
from evaluators.simulators.jax.env import JaxEnv
from evaluators.simulators.simulator import Simulator
from evaluators.tracing.actions import conformed
from evaluators.tracing.keys import words
from evaluators.tracing.rows import chosen
from evaluators.tracing.traced import Traced, Tree
from mcp_gym.aliases import Array, Ints


def bare_env(simulator: Simulator) -> JaxEnv | None:
    """Its one `JaxEnv`, if no Python code around that changes an episode."""
    if simulator.given > 1 or len(simulator.originals) != 1:
        return None
    (env,) = simulator.originals
    core = env.unwrapped
    is_bare = known.is_unpatched(core) and not known.changing_wrappers(env)
    return core if type(core) is JaxEnv and is_bare else None


def lanes_of(simulator: Simulator, size: int, time_limit: int | None) -> Lanes | None:
    env = bare_env(simulator)
    return None if env is None else JaxLanes(env, size, time_limit)


class JaxLanes(Lanes):
    """Every call has all the lanes, so that it is compiled once. Idle ones keep their state."""

    def __init__(self, env: JaxEnv, size: int, time_limit: int | None) -> None:
        super().__init__(size)
        self._env, self._time_limit = env, time_limit or np.inf
        self._states: Episode | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_states": None}

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        mask, rows = self._spread(lanes)
        seeds = words([item.env for item in episodes])[rows]
        started, observations = _started(self._env.dynamics.start, seeds)
        self._states = started if self._states is None else _merged(mask, started, self._states)
        return _of_lanes(observations, lanes)

    def step(self, lanes: Ints, actions: Any) -> Step:
        space = self._env.action_space
        columns = np.asarray(actions) if is_array(space) else as_columns(actions)
        actions = conformed(columns, space, (len(lanes),))
        mask, rows = self._spread(lanes)
        for_all = jax.tree.map(lambda column: column[rows], actions)
        stepped = _stepped(self._env.dynamics.step, mask, self._states, for_all)
        self._states = stepped.episode
        ages, rewards, terminated, truncated, faults = (
            np.asarray(column)[lanes]
            for column in (
                stepped.episode.age,
                stepped.reward,
                stepped.terminated,
                stepped.truncated,
                stepped.fault,
            )
        )
        if faults.any():
            row = int(faults.argmax())
            raise Fault(faults[row]).error(as_rows(actions)[row])
        return Step(
            _of_lanes(stepped.observation, lanes),
            rewards.astype(np.float64),
            terminated,
            truncated | (ages >= self._time_limit),
            VectorInfos(jax.tree.map(np.asarray, stepped.info), lanes),
            len(lanes),
        )

    def picture(self, lane: int) -> Array | None:
        return self._env.picture(jax.tree.map(lambda rows: rows[lane], self._states))

    def _spread(self, lanes: Ints) -> tuple[Array, Ints]:
        """Which lanes these are, and each lane's row among them. An idle one has the first."""
        mask, rows = np.zeros(self.size, bool), np.zeros(self.size, np.intp)
        mask[lanes], rows[lanes] = True, np.arange(len(lanes))
        return mask, rows


_started, _merged = jax.jit(Traced.for_each), jax.jit(chosen)


@jax.jit
def _stepped(step: Traced, mask: jax.Array, episodes: Episode, actions: Tree) -> Stepped:
    stepped: Stepped = step.for_each(episodes, actions)
    return stepped._replace(episode=chosen(mask, stepped.episode, episodes))


def _of_lanes(observations: Tree, lanes: Ints) -> Array:
    return as_rows(jax.tree.map(lambda column: np.asarray(column)[lanes], observations))
