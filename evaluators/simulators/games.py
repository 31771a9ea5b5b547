"""Whole games and raw scores, when SB3's ``Monitor`` sits inside wrappers that change episodes.

``make_atari_env`` clips each reward and ends an episode at each lost life, for the learner's sake.
What SB3 reports, and what users mean, is the episode that the ``Monitor`` sees.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from evaluators.data.batches import snapshot
from evaluators.simulators import known
from mcp_gym.chain import layers

#: Info key, present on a step after which the game goes on with a new life.
NEW_LIFE = "new_life"
_Info = dict[str, Any]


def hidden_monitor(wrappers: Sequence[Any]) -> Any:
    """The outermost ``Monitor``, if a wrapper outside it may change rewards or episodes."""
    changed = False
    for wrapper in wrappers:
        if known.is_monitor(wrapper):
            return wrapper if changed else None
        changed = changed or not known.keeps_rewards(wrapper)
    return None


def splits_lives(wrapper: Any) -> bool:
    """Whether this is SB3's ``EpisodicLifeEnv``, or one of its many copies."""
    return "was_real_done" in vars(wrapper)


class _GameOver(Exception):
    pass


class WholeGames(gym.Wrapper[Any, Any, Any, Any]):
    """Pays the rewards that ``monitor`` sees, and ends when its episode does."""

    def __init__(self, env: gym.Env[Any, Any], monitor: Any) -> None:
        super().__init__(env)
        self._monitor = monitor
        self._rewards: list[float] = []
        self._paid = 0
        self._action = copy.deepcopy(env.action_space).sample()

    def abandon_game(self) -> None:
        """Make the next reset start a new game. This may step the env, so seed it afterwards."""
        for wrapper in filter(splits_lives, layers(self.env)):
            wrapper.was_real_done = True
        with contextlib.suppress(_GameOver):
            self._next_life()
            self._end_game()  # some other wrapper went on with the old one

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        result = self.env.reset(seed=seed, options=options)
        # The Monitor starts a new list for each game. What a reset scores, the first step pays.
        self._rewards, self._paid = self._monitor.rewards, 0
        return result

    def step(self, action: Any) -> tuple[Any, float, bool, bool, _Info]:
        self._action = action
        observation, _, terminated, truncated, info = self.env.step(action)
        if terminated and not truncated and not self._monitor.needs_reset:
            observation, info = snapshot(observation), dict(info)
            with contextlib.suppress(_GameOver):
                observation, terminated = self._next_life(), False
                info[NEW_LIFE] = True
        score = sum(self._rewards[self._paid :])
        self._paid = len(self._rewards)
        return observation, score, terminated, truncated, info

    def _next_life(self) -> Any:
        """Let the wrappers go on with this game. If they ask for a new one, leave it as it is."""

        def refuse(**options: Any) -> None:
            raise _GameOver

        self._monitor.reset = refuse
        try:
            return self.env.reset()[0]
        finally:
            del self._monitor.reset

    def _end_game(self) -> None:
        """Take one more step, in which the wrappers are told that the game is over."""
        step = self._monitor.step

        def last_step(action: Any) -> Any:
            observation, reward, _, truncated, info = step(action)
            return observation, reward, True, truncated, info

        self._monitor.step = last_step
        try:
            self.env.step(self._action)
        finally:
            del self._monitor.step
