"""The scalar and the vector environment over any process."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mcp_gym import checks as check
from mcp_gym.aliases import Bools, Floats, Ints
from mcp_gym.processes import Process, checked_actions

_Info = dict[str, Any]
METADATA: _Info = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 4}


class ProcessEnv(gym.Env[Any, Any]):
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
        self._cost: float | None = None

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[int, _Info]:
        super().reset(seed=seed)
        self.state, self._cost = int(self.process.begin(self.np_random, 1)[0]), None
        if self.render_mode == "human":
            self.render()
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, _Info]:
        if not (isinstance(action, int | np.integer) and 0 <= action < self.process.n_actions):
            action = checked_actions(action, self.process.n_actions, 1)[0]
        state, cost, terminated = self.process.advance(self.state, int(action), self.np_random)
        self.state, self._cost = int(state), float(cost)
        if self.render_mode == "human":
            self.render()
        return self.state, 0.0 - self._cost, bool(terminated), False, {"cost": self._cost}

    def render(self) -> Any:
        return _rendered(self.render_mode, self.process, self.state, self._cost)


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
        self._states = np.zeros(self.num_envs, dtype=np.int64)
        self._ended = np.zeros(self.num_envs, dtype=bool)

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Ints, _Info]:
        super().reset(seed=seed)
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        self._restart(mask)
        self._ended = self._ended & ~mask
        return self._states.copy(), {}

    def step(self, actions: Any) -> tuple[Ints, Floats, Bools, Bools, _Info]:
        actions = checked_actions(actions, self.process.n_actions, self.num_envs)
        self._states, costs, terminated = self.process.advance(
            self._states, actions, self.np_random
        )
        stepped = ~self._ended
        if not stepped.all():
            self._restart(self._ended)
        self._ended = terminated & stepped
        costs = np.where(stepped, costs, 0.0)
        infos = {"cost": costs, "_cost": stepped}
        return self._states.copy(), 0.0 - costs, self._ended.copy(), np.zeros_like(stepped), infos

    def render(self) -> Any:
        frames = [_rendered(self.render_mode, self.process, s, None) for s in self._states.tolist()]
        return None if self.render_mode in (None, "human") else tuple(frames)

    def _restart(self, mask: Bools) -> None:
        self._states[mask] = self.process.begin(self.np_random, int(mask.sum()))


def _checked_mode(mode: str | None) -> str | None:
    return None if mode is None else check.choice("render_mode", mode, METADATA["render_modes"])


def _rendered(mode: str | None, process: Process, state: int, cost: float | None) -> Any:
    if mode == "rgb_array":  # a row of cells with the current one dark; SB3 asks every env for this
        cells = min(process.n_states, 40)
        cell, within = np.divmod(np.arange(320) * cells, 320)
        shade = np.where(cell == state * cells // process.n_states, 50, 215)
        return np.tile(
            np.where(within < 2 * cells, 255, shade).astype(np.uint8)[:, None], (48, 1, 3)
        )
    text = f"state {state}" if cost is None else f"paid {cost:.6g}, now in state {state}"
    if mode == "human":
        print(text)
    return text if mode == "ansi" else None
