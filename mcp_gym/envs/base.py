"""The scalar and the vector environment over any process."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from mcp_gym import checks as check
from mcp_gym.aliases import Action, Array, Bools, Floats, Ints, Observation
from mcp_gym.processes import Process, checked_actions

_Info = dict[str, Any]
# SB3 asks every env that it vectorises for "rgb_array".
METADATA: _Info = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 4}

# A picture is a row of grey cells, in which that of the current state is dark.
_HEIGHT = 48
_WIDTH = 320
_GAP = 2  # pixels between cells
_MOST_CELLS = 40
_DARK, _GREY, _WHITE = 50, 215, 255


class ProcessEnv(gym.Env[Observation, Action]):
    """A process as a Gymnasium env.

    The observation is the state, the reward is the negated cost, and ``info["cost"]`` is the cost.
    """

    metadata = METADATA

    def __init__(self, process: Process, render_mode: str | None = None) -> None:
        self.process = process
        self.render_mode = _checked_mode(render_mode)
        self.observation_space = Discrete(process.n_states)
        self.action_space = Discrete(process.n_actions)
        self.state = 0
        self._last_cost: float | None = None

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[int, _Info]:
        super().reset(seed=seed)
        self.state = int(self.process.begin(self.np_random, 1)[0])
        self._last_cost = None
        if self.render_mode == "human":
            self.render()
        return self.state, {}

    def step(self, action: Action) -> tuple[int, float, bool, bool, _Info]:
        n_actions = self.process.n_actions
        # The full check costs more than the step, so a plain, legal integer skips it.
        if not (isinstance(action, int | np.integer) and 0 <= action < n_actions):
            action = checked_actions(action, n_actions, count=1)[0]
        state, paid, terminated = self.process.advance(self.state, int(action), self.np_random)
        self.state = int(state)
        self._last_cost = cost = float(paid)
        if self.render_mode == "human":
            self.render()
        reward = 0.0 - cost  # -cost would make -0.0
        return self.state, reward, bool(terminated), False, {"cost": cost}

    def render(self) -> Any:
        return _render(self.render_mode, self.process, self.state, self._last_cost)


class ProcessVectorEnv(VectorEnv):
    """Copies of a process stepped as arrays, with next-step autoreset."""

    def __init__(self, process: Process, num_envs: int, render_mode: str | None = None) -> None:
        self.process = process
        self.num_envs = check.integer("num_envs", num_envs)
        self.render_mode = _checked_mode(render_mode)
        self.metadata = {**METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP, "reset_mask": True}
        self.single_observation_space = Discrete(process.n_states)
        self.single_action_space = Discrete(process.n_actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._states: Ints = np.zeros(self.num_envs, dtype=np.int64)
        self._ended = np.zeros(self.num_envs, dtype=bool)

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Ints, _Info]:
        super().reset(seed=seed)
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        self._restart(mask)
        self._ended = self._ended & ~mask
        return self._states.copy(), {}

    def step(self, actions: ArrayLike) -> tuple[Ints, Floats, Bools, Bools, _Info]:
        actions = checked_actions(actions, self.process.n_actions, self.num_envs)
        states, costs, terminated = self.process.advance(self._states, actions, self.np_random)
        self._states = states
        # A copy that ended at the last step restarts at this one, and its draw is discarded.
        stepped = ~self._ended
        if self._ended.any():
            self._restart(self._ended)
        costs = np.where(stepped, costs, 0.0)
        self._ended = terminated & stepped
        truncated = np.zeros(self.num_envs, dtype=bool)
        infos = {"cost": costs, "_cost": stepped}
        return self._states.copy(), 0.0 - costs, self._ended.copy(), truncated, infos

    def render(self) -> Any:
        mode = self.render_mode
        frames = [_render(mode, self.process, state) for state in self._states.tolist()]
        if mode in ("ansi", "rgb_array"):
            return tuple(frames)
        return None

    def _restart(self, mask: Bools) -> None:
        self._states[mask] = self.process.begin(self.np_random, int(mask.sum()))


def _checked_mode(mode: str | None) -> str | None:
    if mode is None:
        return None
    return check.choice("render_mode", mode, METADATA["render_modes"])


def _render(
    mode: str | None, process: Process, state: int, cost: float | None = None
) -> Array | str | None:
    if mode == "rgb_array":
        return _picture(state, process.n_states)
    if mode == "ansi":
        return _description(state, cost)
    if mode == "human":
        print(_description(state, cost))
    return None


def _description(state: int, cost: float | None) -> str:
    if cost is None:
        return f"state {state}"
    return f"paid {cost:.6g}, now in state {state}"


def _picture(state: int, n_states: int) -> Array:
    n_cells = min(n_states, _MOST_CELLS)
    current_cell = state * n_cells // n_states
    # For each column of pixels: its cell, and how far into that it is, in 1/n_cells of a pixel.
    cell, depth = np.divmod(np.arange(_WIDTH) * n_cells, _WIDTH)
    shades = np.full(_WIDTH, _GREY, dtype=np.uint8)
    shades[cell == current_cell] = _DARK
    shades[depth < _GAP * n_cells] = _WHITE
    return np.tile(shades[:, np.newaxis], (_HEIGHT, 1, 3))
