"""The registered environments.

Each is a function that builds a process from keyword arguments. To add one, write the function and
put it in `PROCESSES`. It then has a scalar and a vector env, and takes ``reset_policy``.
"""

from collections.abc import Callable
from functools import partial

import gymnasium as gym

from mcp_gym.chain import ResettedChain, VectorResettedChain
from mcp_gym.envs import chains, control
from mcp_gym.envs.base import METADATA, ProcessEnv, ProcessVectorEnv
from mcp_gym.processes import Process
from mcp_gym.resets import DefaultHorizon, FixedHorizon, ResetPolicy

PROCESSES: dict[str, Callable[..., Process]] = {
    "MCP-TwoState-v0": chains.two_state,
    "MCP-Finite-v0": chains.finite,
    "MCP-Gaussian-v0": chains.gaussian,
    "MCP-HardTwoState-v0": chains.hard_two_state,
    "MCP-HardGaussian-v0": chains.hard_gaussian,
    "MCP-MachineReplacement-v0": control.machine_replacement,
    "MCP-Inventory-v0": control.inventory,
    "MCP-Commute-v0": control.commute,
}

_NO_TIME_LIMIT = -1  # as Gymnasium spells it


def _make_scalar(
    build: Callable[..., Process],
    reset_policy: ResetPolicy | None = None,
    render_mode: str | None = None,
    **parameters: object,
) -> ResettedChain:
    if reset_policy is None:
        reset_policy = DefaultHorizon()
    return ResettedChain(ProcessEnv(build(**parameters), render_mode), reset_policy)


def _make_vector(
    build: Callable[..., Process],
    num_envs: int = 1,
    reset_policy: ResetPolicy | None = None,
    render_mode: str | None = None,
    max_episode_steps: int | None = None,
    **parameters: object,
) -> VectorResettedChain:
    if reset_policy is None:
        reset_policy = DefaultHorizon()
    # Gymnasium puts no TimeLimit around a native vector env, so the chain must do its job.
    if max_episode_steps not in (None, _NO_TIME_LIMIT):
        if not isinstance(reset_policy, FixedHorizon):
            raise ValueError(
                f"max_episode_steps={max_episode_steps} cannot be combined with reset_policy="
                f"{reset_policy!r} in the native vector env; use vectorization_mode='sync'"
            )
        reset_policy = FixedHorizon(min(reset_policy.horizon, max_episode_steps))
    env = ProcessVectorEnv(build(**parameters), num_envs, render_mode)
    return VectorResettedChain(env, reset_policy)


def _entry_point(kind: str, make: Callable[..., object], build: Callable[..., Process]) -> str:
    """Define a function such as ``scalar_two_state`` in this module, and return its address.

    Gymnasium would take the function itself, but could not then save the env's spec as JSON.
    """
    name = f"{kind}_{build.__name__}"
    function = partial(make, build)
    vars(function)["metadata"] = METADATA  # where Gymnasium looks up the render modes
    globals()[name] = function
    return f"{__name__}:{name}"


for _id, _build in PROCESSES.items():
    gym.register(
        _id,
        entry_point=_entry_point("scalar", _make_scalar, _build),
        vector_entry_point=_entry_point("vector", _make_vector, _build),
        order_enforce=False,  # ResettedChain does that itself
        disable_env_checker=True,
    )
