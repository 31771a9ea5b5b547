"""`ResettedChain`: an environment, scalar or vector, under a reset policy.

The wrapper asks the policy before each step, and reports a reset as a truncation. With a scalar
env the caller then calls ``reset()``. A vector env restarts its own copies, but only those that it
has ended itself, so the wrapper restarts the others in the way that the env's autoreset mode says:

- ``NEXT_STEP``: the next step returns the copy's first observation, and a reward of 0.
- ``SAME_STEP``: this step returns it, and the last one goes in ``infos["final_obs"]``.
- ``DISABLED``: the caller resets the copy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from mcp_gym.aliases import Action, Array, Bools, Env, Observation
from mcp_gym.resets import FixedHorizon, ResetPolicy, Resetter

#: Info key, true when a reset policy other than a fixed horizon cut the episode short.
CUT_SHORT = "cut_short"

_ONLY_COPY = np.zeros(1, dtype=np.intp)
_Info = dict[str, Any]
_VectorStep = tuple[Observation, Array, Bools, Bools, _Info]


class ResettedChain(
    gym.Wrapper[Observation, Action, Observation, Action], gym.utils.RecordConstructorArgs
):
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

    def __new__(cls, env: object = None, *args: Any, **kwargs: Any) -> Any:
        # Copying and unpickling call this with no arguments.
        if isinstance(env, VectorEnv):
            return VectorResettedChain(env, *args, **kwargs)
        return super().__new__(cls)

    def __init__(self, env: Env | VectorEnv, reset_policy: ResetPolicy) -> None:
        assert not isinstance(env, VectorEnv)  # __new__ has returned another class for one
        gym.utils.RecordConstructorArgs.__init__(
            self, reset_policy=reset_policy, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self.reset_policy = reset_policy
        #: Set by whatever has taken over the resets: an outer chain, or an evaluator.
        self.resets_suspended = False
        self._resetter = Resetter(reset_policy, copies=1)
        self._inner_chains = chains_in(env)
        self._has_started = False
        self._observation: Observation = None

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Observation, _Info]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._resetter = Resetter(self.reset_policy, copies=1, seed=seed)
        self._resetter.restarted(_ONLY_COPY)
        self._has_started = True
        return self._observation, info

    def step(self, action: Action) -> tuple[Observation, SupportsFloat, bool, bool, _Info]:
        if not self._has_started:
            raise gym.error.ResetNeeded("call reset() before step()")
        fired = False
        if not self.resets_suspended:
            fired = self._resetter.decide(_ONLY_COPY, [self._observation])[0]
        with _suspended(self._inner_chains):
            # ``paid`` is the reward, followed by the cost if the env's steps have six values.
            observation, *paid, terminated, truncated, info = self.env.step(action)
        self._observation = observation
        is_cut = fired and not (terminated or truncated)
        if is_cut and not isinstance(self.reset_policy, FixedHorizon):
            info = {**info, CUT_SHORT: True}
        return observation, *paid, terminated, bool(truncated or fired), info  # type: ignore[return-value]


class VectorResettedChain(VectorWrapper):
    """What `ResettedChain` returns for a vector env. It keeps the env's autoreset mode."""

    def __init__(self, env: VectorEnv, reset_policy: ResetPolicy) -> None:
        super().__init__(env)
        core = env.unwrapped
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
            core.set_attr("resets_suspended", True)  # on any chain around each copy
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
        self._inner_chains = chains_in(env)
        self._observations: Observation = None
        # Under next-step autoreset: the copies whose episode ended at the last step, and those
        # among them that only this wrapper knows to have ended.
        self._ended = np.zeros(self.num_envs, dtype=bool)
        self._to_restart = np.zeros(self.num_envs, dtype=bool)

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: _Info | None = None
    ) -> tuple[Observation, _Info]:
        # Read first, since Gymnasium's vector envs take this option out of the dict.
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        self._observations, infos = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        seeds = seed if isinstance(seed, list) else [seed]
        entropy = [item for item in seeds if item is not None]
        if entropy and mask.all():
            self._resetter = Resetter(self.reset_policy, self.num_envs, entropy)
        self._resetter.restarted(np.flatnonzero(mask))
        self._ended = self._ended & ~mask
        self._to_restart = self._to_restart & ~mask
        return self._observations, infos

    def step(self, actions: Action) -> _VectorStep:
        if self._observations is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        fired = self._decide()
        with _suspended(self._inner_chains):
            observations, rewards, terminated, truncated, infos = self._step_or_restart(actions)
        cut = fired & ~terminated & ~truncated
        truncated = truncated | fired
        if cut.any() and not isinstance(self.reset_policy, FixedHorizon):
            infos = {**infos, CUT_SHORT: cut, f"_{CUT_SHORT}": cut}
        if self._mode is AutoresetMode.NEXT_STEP:
            self._ended = terminated | truncated
            self._to_restart = cut
        elif self._mode is AutoresetMode.SAME_STEP and cut.any():
            observations, infos = self._restart_now(cut, observations, infos)
        self._resetter.restarted(np.flatnonzero(terminated | truncated))
        self._observations = observations
        return observations, rewards, terminated, truncated, infos

    def _decide(self) -> Bools:
        """The copies for which the policy fires. One that is about to restart is not asked."""
        fired = np.zeros(self.num_envs, dtype=bool)
        if self.resets_suspended:
            return fired
        running = np.flatnonzero(~self._ended)
        states = []
        if self._resetter.reads_states:
            observations = list(iterate(self.observation_space, self._observations))
            states = [observations[index] for index in running]
        fired[running] = self._resetter.decide(running, states)
        return fired

    def _step_or_restart(self, actions: Action) -> _VectorStep:
        """One step under next-step autoreset, which restarts the copies that were cut."""
        restarting = self._to_restart
        if not restarting.any():
            return self.env.step(actions)
        core = self.env.unwrapped
        if hasattr(core, "prev_done"):
            # Gymnasium's CartPole ignores reset_mask, but restarts the copies that it thinks done.
            core.prev_done = core.prev_done | restarting
            return self.env.step(actions)
        # There is no way to step only some copies, so step them all and discard what these gave.
        _, rewards, terminated, truncated, infos = self.env.step(actions)
        observations, _ = self.env.reset(options={"reset_mask": restarting})
        return (
            observations,
            np.where(restarting, 0, rewards),
            terminated & ~restarting,
            truncated & ~restarting,
            _blanked(infos, restarting),
        )

    def _restart_now(
        self, cut: Bools, observations: Observation, infos: _Info
    ) -> tuple[Observation, _Info]:
        """The observations and infos of a step under same-step autoreset."""
        last_observations = list(iterate(self.observation_space, observations))
        new_infos = _blanked(infos, cut)
        for index in np.flatnonzero(cut).tolist():
            last = last_observations[index]
            if np.ndim(last) > 0:
                last = np.array(last)  # the reset may write over the env's buffer
            final = {"final_obs": last, "final_info": _info_of_copy(infos, index)}
            new_infos = self._add_info(new_infos, final, index)
        first_observations, _ = self.env.reset(options={"reset_mask": cut})
        return first_observations, new_infos


def layers(env: object) -> list[Any]:
    """An env's wrappers from the outside in, then the env itself."""
    found = [env]
    while isinstance(env, gym.Wrapper | VectorWrapper):
        env = env.env
        found.append(env)
    return found


def chains_in(env: object) -> list[ResettedChain | VectorResettedChain]:
    """The resetted chains among an env's wrappers, from the outside in."""
    kinds = (ResettedChain, VectorResettedChain)
    return [layer for layer in layers(env) if isinstance(layer, kinds)]


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """How a vector env restarts its copies."""
    # Sync and async envs of one class can share one metadata dict, so their attribute comes first.
    stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))


@contextmanager
def _suspended(chains: Sequence[ResettedChain | VectorResettedChain]) -> Iterator[None]:
    """Stop these chains from resetting, and afterwards leave each as it was."""
    before = [chain.resets_suspended for chain in chains]
    for chain in chains:
        chain.resets_suspended = True
    try:
        yield
    finally:
        for chain, was_suspended in zip(chains, before, strict=True):
            chain.resets_suspended = was_suspended


# Vector infos have an array for each key, and under "_key" a mask of the copies that set it.


def _blanked(infos: _Info, copies: Bools) -> _Info:
    """Vector infos as if these copies had set nothing."""
    result: _Info = {}
    for key, value in infos.items():
        if isinstance(value, dict):
            result[key] = _blanked(value, copies)
        else:
            result[key] = value.copy()
            result[key][copies] = None if value.dtype == object else 0
    return result


def _info_of_copy(infos: _Info, index: int) -> _Info:
    """What one copy has set in vector infos."""
    info: _Info = {}
    for key, value in infos.items():
        mask = infos.get(f"_{key}")
        if mask is None or not mask[index]:
            continue
        info[key] = _info_of_copy(value, index) if isinstance(value, dict) else value[index]
    return info
