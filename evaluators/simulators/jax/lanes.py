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
from evaluators.simulators.jax.dynamics import EpisodeState, Fault, StepResult
from evaluators.simulators.jax.env import JaxEnv
from evaluators.simulators.simulator import Simulator
from evaluators.tracing.actions import conform_action
from evaluators.tracing.keys import seed_words
from evaluators.tracing.rows import fill_idle_rows, select_rows
from evaluators.tracing.traced import Traced, Tree
from mcp_gym.aliases import Action, Array, Bools, Ints

_jitted_for_each = jax.jit(Traced.for_each)
_jitted_select_rows = jax.jit(select_rows)


def sole_jax_env(simulator: Simulator) -> JaxEnv | None:
    """The simulator's one `JaxEnv`, unless Python code around it may change an episode."""
    if simulator.given > 1 or len(simulator.originals) != 1:
        return None
    (env,) = simulator.originals
    core = env.unwrapped
    # A subclass may override the step that the trace would bypass.
    if type(core) is not JaxEnv or not known.is_unpatched(core) or known.changing_wrappers(env):
        return None
    return core


def lanes_of(simulator: Simulator, size: int, time_limit: int | None) -> Lanes | None:
    """`JaxLanes` for the simulator, if it can have them."""
    env = sole_jax_env(simulator)
    if env is None:
        return None
    return JaxLanes(env, size, time_limit)


class JaxLanes(Lanes):
    """Every call has all the lanes, so that it is compiled once. Idle ones keep their state."""

    def __init__(self, env: JaxEnv, size: int, time_limit: int | None) -> None:
        super().__init__(size)
        self._env = env
        self._time_limit = time_limit or np.inf
        self._states: EpisodeState | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_states": None}

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        is_starting, row_of_lane = self._place(lanes)
        seeds = seed_words([seeds.env for seeds in episodes])
        states, observations = _jitted_for_each(self._env.dynamics.start, seeds[row_of_lane])
        if self._states is not None:
            states = _jitted_select_rows(is_starting, states, self._states)
        self._states = states
        return _observations_in(lanes, observations)

    def step(self, lanes: Ints, actions: Action) -> Step:
        space = self._env.action_space
        columns = np.asarray(actions) if is_array(space) else as_columns(actions)
        actions = conform_action(columns, space, batch=(len(lanes),))
        is_running, row_of_lane = self._place(lanes)
        all_actions = jax.tree.map(lambda column: column[row_of_lane], actions)
        result = _step_lanes(self._env.dynamics.step, is_running, self._states, all_actions)
        self._states = result.episode

        def of_running(column: jax.Array) -> Array:
            return np.asarray(column)[lanes]

        faults = of_running(result.fault)
        if faults.any():
            row = int(faults.argmax())
            raise Fault(faults[row]).error(as_rows(actions)[row])
        is_out_of_time = of_running(result.episode.age) >= self._time_limit
        return Step(
            observations=_observations_in(lanes, result.observation),
            rewards=of_running(result.reward).astype(np.float64),
            terminated=of_running(result.terminated),
            truncated=of_running(result.truncated) | is_out_of_time,
            infos=VectorInfos(jax.tree.map(np.asarray, result.info), lanes),
            taken=len(lanes),
        )

    def picture(self, lane: int) -> Array | None:
        return self._env.picture(jax.tree.map(lambda rows: rows[lane], self._states))

    def _place(self, lanes: Ints) -> tuple[Bools, Ints]:
        """For every lane: whether it is among these, and its row among them, or else row 0."""
        is_among = np.zeros(self.size, dtype=bool)
        is_among[lanes] = True
        row_of_lane = np.zeros(self.size, dtype=np.intp)
        row_of_lane[lanes] = np.arange(len(lanes))
        return is_among, row_of_lane


@jax.jit
def _step_lanes(
    step: Traced, running: jax.Array, episodes: EpisodeState, actions: Tree
) -> StepResult:
    result: StepResult = step.for_each(*fill_idle_rows(running, (episodes, actions)))
    return result._replace(episode=select_rows(running, result.episode, episodes))


def _observations_in(lanes: Ints, observations: Tree) -> Array:
    return as_rows(jax.tree.map(lambda column: np.asarray(column)[lanes], observations))
