"""The registered environments. Each is a function that builds a process."""

from collections.abc import Callable
from functools import partial
from typing import Any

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


def _scalar(
    build: Callable[..., Process],
    reset_policy: ResetPolicy | None = None,
    render_mode: str | None = None,
    **parameters: Any,
) -> ResettedChain:
    env = ProcessEnv(build(**parameters), render_mode)
    return ResettedChain(env, DefaultHorizon() if reset_policy is None else reset_policy)


def _vector(
    build: Callable[..., Process],
    num_envs: int = 1,
    reset_policy: ResetPolicy | None = None,
    render_mode: str | None = None,
    max_episode_steps: int | None = None,
    **parameters: Any,
) -> VectorResettedChain:
    reset_policy = DefaultHorizon() if reset_policy is None else reset_policy
    if max_episode_steps not in (None, -1):  # no TimeLimit is put around a native vector env
        if not isinstance(reset_policy, FixedHorizon):
            raise ValueError(
                f"max_episode_steps={max_episode_steps} cannot be combined with reset_policy="
                f"{reset_policy!r} in the native vector env; use vectorization_mode='sync'"
            )
        reset_policy = FixedHorizon(min(reset_policy.horizon, max_episode_steps))
    env = ProcessVectorEnv(build(**parameters), num_envs, render_mode)
    return VectorResettedChain(env, reset_policy)


def __getattr__(name: str) -> Any:
    """Resolve entry points, which are strings so that an env's spec can be saved as JSON."""
    kind, _, stem = name.partition("_")
    for build in PROCESSES.values():
        if build.__name__ == stem and kind in ("scalar", "vector"):
            entry: Any = partial(_scalar if kind == "scalar" else _vector, build)
            entry.metadata = METADATA
            return entry
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


for _id, _build in PROCESSES.items():
    gym.register(
        _id,
        entry_point=f"{__name__}:scalar_{_build.__name__}",
        vector_entry_point=f"{__name__}:vector_{_build.__name__}",
        order_enforce=False,  # ResettedChain does
        disable_env_checker=True,
    )
