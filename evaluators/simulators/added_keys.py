"""The info keys that a vector env or its monitor would add, where we step past them.

A signal may read these. They are SB3's ``TimeLimit.truncated`` and ``terminal_observation``, and
the ``episode`` of a ``VecMonitor`` or a ``RecordEpisodeStatistics``, with its return and length.
"""

from typing import Any, NamedTuple

import numpy as np

from evaluators.simulators.base import Transition
from mcp_gym.aliases import Array, Bools, Floats


class AddedKeys(NamedTuple):
    """Which of them to add."""

    of_vec_env: bool = False
    statistics: bool = False


class CopyKeys:
    """Adds them to the infos of one copy."""

    def __init__(self, keys: AddedKeys) -> None:
        self._keys = keys
        self.restart()

    def restart(self) -> None:
        self._return = 0.0
        self._length = 0

    def added_to(self, transition: Transition) -> Transition:
        observation, reward, terminated, truncated, info = transition
        added: dict[str, object] = {}
        is_over = terminated or truncated
        if self._keys.of_vec_env:
            added["TimeLimit.truncated"] = truncated and not terminated
            if is_over:
                added["terminal_observation"] = observation
        if self._keys.statistics:
            self._return += reward
            self._length += 1
            if is_over:
                added["episode"] = {"r": self._return, "l": self._length}
        return observation, reward, terminated, truncated, {**info, **added}


class VectorStatistics:
    """The running return and length of every copy of a vector env."""

    def __init__(self, size: int) -> None:
        self._returns: Array = np.zeros(size)
        self._lengths: Array = np.zeros(size, dtype=np.intp)

    def after(self, rewards: Floats, done: Bools, restarted: Bools) -> dict[str, Any]:
        """Count a step, and return the key ``episode`` in the form of Gymnasium's vector infos."""
        returns = self._returns + rewards
        lengths = self._lengths + 1
        # A copy may spend the step after its last on restarting.
        self._returns = np.where(done | restarted, 0.0, returns)
        self._lengths = np.where(done | restarted, 0, lengths)
        return {"episode": {"r": returns, "l": lengths}, "_episode": done}
