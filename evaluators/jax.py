"""JAX: an env, a policy and their signals, compiled into one loop on JAX's device."""

from importlib.util import find_spec

if find_spec("jax") is None:
    raise ImportError("JaxEnv and JaxPolicy need JAX; install mcp-gym with the [jax] extra")

from evaluators.policies.jax import JaxPolicy
from evaluators.simulators.jax.env import JaxEnv
from evaluators.tracing.keys import step_key

__all__ = ["JaxEnv", "JaxPolicy", "step_key"]
