"""From whatever the user passes as a policy, to a `Policy`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np
from gymnasium.spaces import Discrete

from evaluators.policies.base import TORCH_MODULE, Policy, Spaces, accepts, comes_from
from evaluators.policies.batched import Batched, BatchedPolicy
from evaluators.policies.foreign import is_onnx, refuse_foreign
from evaluators.policies.function import FunctionPolicy
from evaluators.policies.predict import PredictPolicy
from evaluators.policies.predictor import PredictorPolicy
from evaluators.policies.stages import Stage, refuse_blank
from evaluators.policies.table import TablePolicy
from evaluators.policies.uniform import UniformPolicy
from evaluators.policies.wrappers import Wrapper
from mcp_gym.aliases import Array

if TYPE_CHECKING:
    from evaluators.policies.onnx.model import Model


class SupportsPredict(Protocol):
    """An SB3 model, an `Agent`, or any other object with a ``predict``."""

    @property
    def predict(self) -> Callable[..., Any]: ...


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
    "Model",
    Mapping[Any, object],  # these three are tables
    Sequence[object],
    Array,
    None,  # the only action that the env has
]


def adapt(policy: Any, spaces: Spaces, stages: Sequence[Stage], deterministic: bool) -> Policy:
    """Wrap a policy for an env with these spaces, whose vector wrappers apply ``stages``."""
    adapted = _adapted(policy, spaces, stages, deterministic)
    adapted.facts["deterministic"] = bool(deterministic)
    return adapted


def is_agent(policy: object) -> bool:
    """Whether this is an `Agent`, found without loading torch."""
    return comes_from(policy, "evaluators.policies.sb3.agent")


def is_onnx_model(policy: object) -> bool:
    """Whether this is what `open_onnx` returns."""
    return comes_from(policy, "evaluators.policies.onnx.model")


def is_jax_policy(policy: object) -> bool:
    """Whether this is a `JaxPolicy`, found without loading JAX."""
    return comes_from(policy, "evaluators.policies.jax")


def wrappers_of(policy: Any) -> tuple[Wrapper, ...]:
    """The env wrappers that a saved agent brings with it."""
    return tuple(policy.wrappers) if is_agent(policy) else ()


def env_kwargs_of(policy: Any) -> dict[str, Any]:
    """The arguments of the env that a saved agent was trained on, but for how it was drawn."""
    given = policy.env_kwargs if is_agent(policy) else {}
    return {name: value for name, value in given.items() if name != "render_mode"}


def shared_env_kwargs(policies: Iterable[Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of the one env in which several policies are to run. ``stated`` ones win."""
    brought = [
        {name: value for name, value in env_kwargs_of(policy).items() if name not in stated}
        for policy in policies
        if is_agent(policy)
    ]
    if any(kwargs != brought[0] for kwargs in brought):
        raise ValueError(
            "the agents were trained with different env arguments; state the ones to compare them "
            "on with env_kwargs (--env-kwargs)"
        )
    return {**(brought[0] if brought else {}), **stated}


def open_onnx(path: Path) -> Any:
    """The one kind of file that is a policy by its path alone."""
    if not is_onnx(path):
        refuse_foreign(path)
        raise ValueError(
            f"policy must be 'random' or the path of an .onnx file, got {str(path)!r}; open a "
            "saved agent with evaluators.sb3.load_agent"
        )
    from evaluators.policies.onnx.model import read_model

    return read_model(path)


def _adapted(policy: Any, spaces: Spaces, stages: Sequence[Stage], deterministic: bool) -> Policy:
    if is_agent(policy) or comes_from(policy, "stable_baselines3."):
        from evaluators.policies.sb3.models import as_agent
        from evaluators.policies.sb3.policy import AgentPolicy

        return AgentPolicy(as_agent(policy, stages), spaces, deterministic)
    if policy is None:
        if not (isinstance(spaces.action, Discrete) and spaces.action.n == 1):
            raise ValueError(
                f"no policy is given, but the env offers {spaces.action}; pass a model, a "
                "function, a table or 'random' (--policy)"
            )
        return UniformPolicy(spaces, {"kind": "none", "name": "the only action"})
    if isinstance(policy, str) and policy == "random":
        return UniformPolicy(spaces, {"kind": "random", "name": "uniformly random actions"})
    if isinstance(policy, str | os.PathLike):
        policy = open_onnx(Path(policy).expanduser())
    if isinstance(policy, type):
        raise TypeError(f"policy is the class {policy.__name__}; pass an instance of it")
    refuse_blank(stages)
    if is_jax_policy(policy):
        from evaluators.policies.jax import TracedPolicy

        return TracedPolicy(policy, spaces, stages)
    if isinstance(policy, Batched):
        return BatchedPolicy(policy, spaces, stages)
    if hasattr(policy, "predict"):
        is_like_sb3 = accepts(policy.predict, "state", "episode_start", "deterministic")
        form = PredictPolicy if is_like_sb3 else PredictorPolicy
        return form(policy, spaces, stages, deterministic)
    if comes_from(policy, "torch.export.exported_program"):
        policy = policy.module()
    if comes_from(policy, TORCH_MODULE):
        from evaluators.policies.pytorch.policy import ModulePolicy

        return ModulePolicy(policy, spaces, stages, deterministic)
    if comes_from(policy, "onnxruntime."):
        from evaluators.policies.onnx.model import of_session

        policy = of_session(policy)
    if is_onnx_model(policy):
        from evaluators.policies.onnx.policy import OnnxPolicy

        return OnnxPolicy(policy, spaces, stages, deterministic)
    if callable(policy):
        return FunctionPolicy(policy, spaces, stages)
    if isinstance(policy, Mapping | Sequence | np.ndarray):
        return TablePolicy(policy, spaces)
    raise TypeError(f"policy must be a model, a function or a table, got {policy!r}")
