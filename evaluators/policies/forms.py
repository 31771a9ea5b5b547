"""From whatever the user passes as a policy, to a `Policy`.

Torch, SB3, ONNX Runtime and JAX are optional and slow to load, so their objects are recognised with
`comes_from`, and each adapter is imported only when it is needed.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard, Union

import numpy as np
from gymnasium.spaces import Discrete

from evaluators.policies.base import Policy, Spaces
from evaluators.policies.batched import Batched, BatchedPolicy
from evaluators.policies.foreign import is_onnx, refuse_foreign
from evaluators.policies.function import FunctionPolicy
from evaluators.policies.introspection import comes_from
from evaluators.policies.modes import is_torch_module
from evaluators.policies.predict import SupportsPredict, predict_policy
from evaluators.policies.stages import Stage, refuse_blank
from evaluators.policies.table import TablePolicy
from evaluators.policies.uniform import UniformPolicy
from evaluators.policies.wrappers import Wrapper
from mcp_gym.aliases import Array

if TYPE_CHECKING:
    from evaluators.policies.onnx.model import OnnxModel
    from evaluators.policies.sb3.agent import Agent
    from evaluators.policies.sb3.network import Sb3Model


class OnnxSession(Protocol):
    """An ``onnxruntime.InferenceSession``."""

    def get_providers(self) -> Sequence[str]: ...


#: Anything that a user may pass as the policy to run.
PolicyLike: TypeAlias = Union[
    Callable[..., object],  # a function, marked or not, a torch module or an exported program
    SupportsPredict,
    str,  # "random", or the path of an ONNX file
    os.PathLike[str],
    OnnxSession,
    "OnnxModel",
    Mapping[Any, object],  # these three are tables
    Sequence[object],
    Array,
    None,  # the only action that the env has
]


def adapt(
    policy: PolicyLike, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
) -> Policy:
    """Wrap a policy for an env with these spaces, whose vector wrappers apply ``stages``."""
    adapted = _by_form(_opened(policy), spaces, stages, deterministic)
    adapted.facts["deterministic"] = bool(deterministic)
    return adapted


def _opened(policy: Any) -> object:
    """The model in a file, an ONNX session or an exported program. Anything else is itself."""
    if isinstance(policy, str | os.PathLike) and policy != "random":
        return open_onnx(Path(policy).expanduser())
    if hasattr(policy, "predict"):  # which is then how it acts
        return policy
    if comes_from(policy, "torch.export.exported_program"):
        return policy.module()
    if comes_from(policy, "onnxruntime."):
        from evaluators.policies.onnx.model import from_session

        return from_session(policy)
    return policy


def _by_form(policy: Any, spaces: Spaces, stages: Sequence[Stage], deterministic: bool) -> Policy:
    """One case for each form. The first that fits wins, so the special come before the general."""
    if policy is None:
        return _only_action(spaces)
    if isinstance(policy, str):
        return UniformPolicy(spaces, {"kind": "random", "name": "uniformly random actions"})
    if isinstance(policy, type):
        raise TypeError(f"policy is the class {policy.__name__}; pass an instance of it")
    if is_sb3(policy):
        from evaluators.policies.sb3.models import as_agent
        from evaluators.policies.sb3.policy import AgentPolicy

        return AgentPolicy(as_agent(policy, stages), spaces, deterministic)

    refuse_blank(stages)  # the forms below bring no normaliser of their own, and use the env's
    if is_jax_policy(policy):
        from evaluators.policies.jax import TracedPolicy

        return TracedPolicy(policy, spaces, stages)
    if isinstance(policy, Batched):
        return BatchedPolicy(policy, spaces, stages, deterministic)
    if hasattr(policy, "predict"):
        return predict_policy(policy, spaces, stages, deterministic)
    if is_torch_module(policy):
        from evaluators.policies.pytorch.policy import ModulePolicy

        return ModulePolicy(policy, spaces, stages, deterministic)
    if is_onnx_model(policy):
        from evaluators.policies.onnx.policy import OnnxPolicy

        return OnnxPolicy(policy, spaces, stages, deterministic)
    if callable(policy):
        return FunctionPolicy(policy, spaces, stages, deterministic)
    if isinstance(policy, Mapping | Sequence | np.ndarray):
        return TablePolicy(policy, spaces)
    raise TypeError(f"policy must be a model, a function or a table, got {policy!r}")


def _only_action(spaces: Spaces) -> Policy:
    if not (isinstance(spaces.action, Discrete) and spaces.action.n == 1):
        raise ValueError(
            f"no policy is given, but the env offers {spaces.action}; pass a model, a "
            "function, a table or 'random' (--policy)"
        )
    return UniformPolicy(spaces, {"kind": "none", "name": "the only action"})


def open_onnx(path: Path) -> "OnnxModel":
    """Read an ONNX file, the one kind of file that is a policy by its path alone."""
    if not is_onnx(path):
        refuse_foreign(path)
        raise ValueError(
            f"policy must be 'random' or the path of an .onnx file, got {str(path)!r}; open a "
            "saved agent with evaluators.sb3.load_agent"
        )
    from evaluators.policies.onnx.model import read_model

    return read_model(path)


def is_agent(policy: object) -> TypeGuard["Agent"]:
    return comes_from(policy, "evaluators.policies.sb3.agent")


def is_sb3(policy: object) -> TypeGuard["Agent | Sb3Model"]:
    return is_agent(policy) or comes_from(policy, "stable_baselines3.")


def is_onnx_model(policy: object) -> TypeGuard["OnnxModel"]:
    return comes_from(policy, "evaluators.policies.onnx.model")


def is_jax_policy(policy: object) -> bool:
    return comes_from(policy, "evaluators.policies.jax")


def wrappers_of(policy: PolicyLike) -> tuple[Wrapper, ...]:
    """The env wrappers that a saved agent brings with it."""
    return tuple(policy.wrappers) if is_agent(policy) else ()


def env_kwargs_of(policy: PolicyLike) -> dict[str, Any]:
    """The arguments of the env that a saved agent was trained on, except ``render_mode``."""
    if not is_agent(policy):
        return {}
    return {name: value for name, value in policy.env_kwargs.items() if name != "render_mode"}


def shared_env_kwargs(policies: Iterable[PolicyLike], stated: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of the one env in which several policies are to run.

    The user's ``stated`` arguments win, and the saved agents must agree on the rest.
    """
    shared = None
    for agent in filter(is_agent, policies):
        trained = env_kwargs_of(agent)
        unstated = {name: value for name, value in trained.items() if name not in stated}
        if shared is None:
            shared = unstated
        elif unstated != shared:
            raise ValueError(
                "the agents were trained with different env arguments; state the ones to compare "
                "them on with env_kwargs (--env-kwargs)"
            )
    return {**(shared or {}), **stated}
