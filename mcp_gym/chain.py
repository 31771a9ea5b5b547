"""`ResettedChain`: an environment, scalar or vector, under a reset policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from mcp_gym.aliases import Array, Bools
from mcp_gym.resets import FixedHorizon, ResetPolicy, Resetter

#: Info key, true when a reset policy other than a fixed horizon cut the episode short.
CUT_SHORT = "cut_short"
_ONLY_COPY = np.zeros(1, dtype=np.intp)
_Info = dict[str, Any]


class ResettedChain(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Restart an environment when a reset policy says so.

    A reset shows as ``truncated=True`` on the step that pays the last state's cost. The history
    survives ``reset()``, and ``reset(seed=...)`` clears it. A second `ResettedChain` replaces the
    first. Given a vector env, this returns a vector env whose copies each have their own history.

    Parameters
    ----------
    env
        A Gymnasium env or vector env.
    reset_policy
        `FixedHorizon`, `Geometric`, or a function ``(history, state) -> probability``.

    Examples
    --------
    >>> env = ResettedChain(gym.make("MCP-TwoState-v0"), FixedHorizon(3))
    >>> _ = env.reset(seed=0)
    >>> [env.step(0)[3] for _ in range(3)]
    [False, False, True]
    """

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env, VectorEnv):
            return VectorResettedChain(env, *args, **kwargs)
        return super().__new__(cls)

    def __init__(self, env: Any, reset_policy: ResetPolicy) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, reset_policy=reset_policy, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self.reset_policy = reset_policy
        self.resets_suspended = False
        self._resetter = Resetter(reset_policy, 1)
        self._replaced = chains_in(env)
        self._state: list[Any] = []

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._resetter = Resetter(self.reset_policy, 1, seed)
        self._resetter.restarted(_ONLY_COPY)
        self._state = [observation]
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, _Info]:
        if not self._state:
            raise gym.error.ResetNeeded("call reset() before step()")
        fired = not self.resets_suspended and self._resetter.decide(_ONLY_COPY, self._state)[0]
        with suspended(self._replaced):
            observation, *paid, terminated, truncated, info = self.env.step(action)
        self._state = [observation]
        if fired and not truncated and not isinstance(self.reset_policy, FixedHorizon):
            info = {**info, CUT_SHORT: True}
        # ``paid`` is the reward, followed by the cost in Safety-Gymnasium's six-value steps.
        result: Any = observation, *paid, terminated, bool(truncated or fired), info
        return cast(tuple[Any, SupportsFloat, bool, bool, _Info], result)


class VectorResettedChain(VectorWrapper):
    """What `ResettedChain` returns for a vector env. It keeps the env's autoreset mode."""

    def __init__(self, env: Any, reset_policy: ResetPolicy) -> None:
        super().__init__(env)
        core = env.unwrapped
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
            core.set_attr("resets_suspended", True)
        elif not (core.metadata.get("reset_mask") or hasattr(core, "prev_done")):
            raise TypeError(
                f"env is a {type(core).__name__}, which cannot reset single copies; build it with "
                "vectorization_mode='sync', or set metadata['reset_mask'] = True if it honours "
                "that reset option"
            )
        self.reset_policy = reset_policy
        self.resets_suspended = False
        self._mode = autoreset_mode(env)
        self._resetter = Resetter(reset_policy, self.num_envs)
        self._replaced = chains_in(env)
        self._observations: Any = None
        self._ended = self._due = np.zeros(self.num_envs, dtype=bool)

    def reset(self, *, seed: Any = None, options: _Info | None = None) -> tuple[Any, _Info]:
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        self._observations, infos = self.env.reset(seed=seed, options=options)
        if seed is not None and mask.all():
            entropy = [s for s in seed if s is not None] if isinstance(seed, list) else seed
            self._resetter = Resetter(self.reset_policy, self.num_envs, entropy)
        self._resetter.restarted(np.flatnonzero(mask))
        self._ended, self._due = self._ended & ~mask, self._due & ~mask
        return self._observations, infos

    def step(self, actions: Any) -> tuple[Any, Array, Bools, Bools, _Info]:
        if self._observations is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        fired = self._decide()
        with suspended(self._replaced):
            observations, rewards, terminated, truncated, infos = self._step_or_restart(actions)
        cut = fired & ~terminated & ~truncated
        truncated = truncated | fired
        if cut.any() and not isinstance(self.reset_policy, FixedHorizon):
            infos = {**infos, CUT_SHORT: cut, f"_{CUT_SHORT}": cut}
        if self._mode is AutoresetMode.NEXT_STEP:
            self._ended, self._due = terminated | truncated, cut
        elif self._mode is AutoresetMode.SAME_STEP and cut.any():
            observations, infos = self._restart_now(cut, observations, infos)
        self._resetter.restarted(np.flatnonzero(terminated | truncated))
        self._observations = observations
        return observations, rewards, terminated, truncated, infos

    def _decide(self) -> Bools:
        fired = np.zeros(self.num_envs, dtype=bool)
        if not self.resets_suspended:
            live, states = np.flatnonzero(~self._ended), []
            if self._resetter.histories:
                every = list(iterate(self.observation_space, self._observations))
                states = [every[i] for i in live]
            fired[live] = self._resetter.decide(live, states)
        return fired

    def _step_or_restart(self, actions: Any) -> Any:
        """Step, with the dummy step of next-step autoreset for the copies that we cut."""
        due, core = self._due, self.env.unwrapped
        if not due.any():
            return self.env.step(actions)
        if hasattr(core, "prev_done"):  # Gymnasium's CartPole, which ignores reset_mask
            core.prev_done = core.prev_done | due
            return self.env.step(actions)
        _, rewards, terminated, truncated, infos = self.env.step(actions)
        observations, _ = self.env.reset(options={"reset_mask": due})
        keep = ~due
        return (
            observations,
            np.where(due, 0, rewards),
            terminated & keep,
            truncated & keep,
            _only(infos, keep),
        )

    def _restart_now(self, cut: Bools, observations: Any, infos: _Info) -> tuple[Any, _Info]:
        last = list(iterate(self.observation_space, observations))
        result = _only(infos, ~cut)
        for i in np.flatnonzero(cut).tolist():
            final = {"final_obs": np.array(last[i]) if np.ndim(last[i]) else last[i]}
            result = self._add_info(result, {**final, "final_info": _single(infos, i)}, i)
        return self.env.reset(options={"reset_mask": cut})[0], result


def layers(env: Any) -> list[Any]:
    """An env's wrappers from the outside in, then the env itself."""
    found = [env]
    while isinstance(found[-1], gym.Wrapper | VectorWrapper):
        found.append(found[-1].env)
    return found


def chains_in(env: Any) -> list[Any]:
    """The resetted chains among an env's wrappers, from the outside in."""
    return [x for x in layers(env) if isinstance(x, ResettedChain | VectorResettedChain)]


def autoreset_mode(env: Any) -> AutoresetMode:
    """How a vector env restarts its copies."""
    # Sync and async envs of one class can share one metadata dict, so their attribute comes first.
    stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))


@contextmanager
def suspended(chains: list[Any]) -> Iterator[None]:
    """Stop these chains from resetting, for a while."""
    before = [chain.resets_suspended for chain in chains]
    for chain in chains:
        chain.resets_suspended = True
    try:
        yield
    finally:
        for chain, flag in zip(chains, before, strict=True):
            chain.resets_suspended = flag


def _only(infos: _Info, keep: Bools) -> _Info:
    """Vector infos with the other copies' entries blanked."""
    result: _Info = {}
    for key, value in infos.items():
        if isinstance(value, dict):
            result[key] = _only(value, keep)
        else:
            result[key] = value.copy()
            result[key][~keep] = None if value.dtype == object else 0
    return result


def _single(infos: _Info, index: int) -> _Info:
    """One copy's info."""
    return {
        key: _single(value, index) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][index]
    }
