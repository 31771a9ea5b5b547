"""Whole games and raw scores, when SB3's ``Monitor`` sits inside wrappers that change episodes.

``make_atari_env`` clips each reward and ends an episode at each lost life, for the learner's sake.
What SB3 reports, and what users mean, is the episode that the ``Monitor`` sees.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

import gymnasium as gym

from evaluators.data.batches import snapshot
from evaluators.simulators import known
from evaluators.simulators.classes import MONITOR
from mcp_gym.aliases import Action, Env, Observation
from mcp_gym.chain import layers

#: Info key, present on a step after which the game goes on with a new life.
NEW_LIFE = "new_life"
_Info = dict[str, Any]
_Step = tuple[Observation, float, bool, bool, _Info]


class Monitor(Protocol):
    """What we use of SB3's ``Monitor``."""

    #: The rewards of the current game. Each game gets a new list.
    rewards: list[float]
    #: Whether that game is over.
    needs_reset: bool

    def step(self, action: Action) -> _Step: ...


def hidden_monitor(wrappers: Sequence[Any]) -> Monitor | None:
    """The outermost ``Monitor``, if a wrapper outside it may change rewards or episodes."""
    for depth, wrapper in enumerate(wrappers):
        if MONITOR.has_instance(wrapper):
            is_hidden = not all(map(known.keeps_rewards, wrappers[:depth]))
            return wrapper if is_hidden else None
    return None


def splits_lives(wrapper: Env) -> bool:
    """Whether this is SB3's ``EpisodicLifeEnv``, or one of its many copies."""
    return "was_real_done" in vars(wrapper)


class _GameOver(Exception):
    """The wrappers asked the ``Monitor`` for a new game."""


class WholeGames(gym.Wrapper[Observation, Action, Observation, Action]):
    """Pays the rewards that ``monitor`` sees, and ends when its episode does."""

    def __init__(self, env: Env, monitor: Monitor) -> None:
        super().__init__(env)
        self._monitor = monitor
        self._rewards: list[float] = []
        self._rewards_paid = 0
        # Sampled from a copy, so that the generator of the user's space does not move.
        self._last_action = copy.deepcopy(env.action_space).sample()

    def abandon_game(self) -> None:
        """Make the next reset start a new game. This may step the env, so seed it afterwards."""
        for layer in layers(self.env):
            if splits_lives(layer):
                layer.was_real_done = True
        with contextlib.suppress(_GameOver):
            self._next_life()
            self._end_game()  # some other wrapper went on with the old one

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Observation, _Info]:
        result = self.env.reset(seed=seed, options=options)
        self._rewards = self._monitor.rewards
        self._rewards_paid = 0  # so the first step pays for what the reset scored
        return result

    def step(self, action: Action) -> _Step:
        self._last_action = action
        observation, _, terminated, truncated, info = self.env.step(action)
        lost_a_life = terminated and not truncated and not self._monitor.needs_reset
        if lost_a_life:
            # The wrappers' reset may write over these, and yet end in the game being over.
            observation = snapshot(observation)
            info = dict(info)
            with contextlib.suppress(_GameOver):
                observation = self._next_life()
                terminated = False
                info[NEW_LIFE] = True
        score = sum(self._rewards[self._rewards_paid :])
        self._rewards_paid = len(self._rewards)
        return observation, score, terminated, truncated, info

    def _next_life(self) -> Observation:
        """Let the wrappers go on with this game. If they want a new one, raise `_GameOver`."""

        def refuse(**options: object) -> NoReturn:
            raise _GameOver

        vars(self._monitor)["reset"] = refuse
        try:
            observation, _ = self.env.reset()
        finally:
            del vars(self._monitor)["reset"]
        return observation

    def _end_game(self) -> None:
        """Take one more step, in which the wrappers are told that the game is over."""
        step = self._monitor.step

        def last_step(action: Action) -> _Step:
            observation, reward, _, truncated, info = step(action)
            return observation, reward, True, truncated, info

        vars(self._monitor)["step"] = last_step
        try:
            self.env.step(self._last_action)
        finally:
            del vars(self._monitor)["step"]
