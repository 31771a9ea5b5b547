"""Rebuilding the policy network of a saved model, and naming the algorithm that trained it."""

import importlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

import torch
from stable_baselines3.common import torch_layers
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from torch.overrides import TorchFunctionMode

from evaluators.sb3.saved.archive import Archive
from evaluators.sb3.saved.old_agents import updated_kwargs, updated_weights
from evaluators.sb3.saved.refusals import Budget, Refusal, reading
from evaluators.sb3.saved.unpickling import Name
from evaluators.sb3.saved.values import Builder

MAX_TENSORS = 10_000
#: Numbers that a network may allocate beyond one for each byte of its saved weights.
SPARE_NUMBERS = 1_000_000

#: Where policies live, with the algorithm that this implies unless a field says otherwise.
_POLICY_MODULES = {
    "stable_baselines3.common.policies": "A2C",
    "stable_baselines3.dqn.policies": "DQN",
    "stable_baselines3.sac.policies": "SAC",
    "stable_baselines3.td3.policies": "TD3",
    "sb3_contrib.ars.policies": "ARS",
    "sb3_contrib.crossq.policies": "CrossQ",
    "sb3_contrib.qrdqn.policies": "QRDQN",
    "sb3_contrib.tqc.policies": "TQC",
    "sb3_contrib.common.maskable.policies": "MaskablePPO",
    "sb3_contrib.common.recurrent.policies": "RecurrentPPO",
}
#: The algorithms that share A2C's policies, each under the first of these fields that it has.
_ACTOR_CRITICS = {"cg_max_steps": "TRPO", "clip_range": "PPO", "gae_lambda": "A2C"}
#: The classes that policy_kwargs may name. The policy calls them, so they only make layers.
_LAYERS: dict[Name, type] = {
    Name(cls.__module__, cls.__name__): cls
    for cls in (
        *(getattr(torch.nn, name) for name in torch.nn.modules.activation.__all__),
        torch.nn.Identity,
        torch_layers.FlattenExtractor,
        torch_layers.NatureCNN,
        torch_layers.CombinedExtractor,
    )
}
#: Arguments with no bearing on how a policy acts, which therefore never need trust.
_TRAINING_ONLY = ("optimizer_class", "optimizer_kwargs", "device")


def load_policy(archive: Archive) -> BasePolicy:
    """The saved policy on the CPU, in evaluation mode."""
    cls = archive.field("policy_class", _build_policy_class)
    if not _is_policy_class(cls):
        raise Refusal(f"{archive.path} names no policy class; give a zip written by model.save")
    weights, weight_bytes = archive.weights()
    remedy = "save it again with the installed Stable-Baselines3"
    with reading(f"the policy in {archive.path}", remedy), torch.no_grad():
        saved_kwargs = archive.field("policy_kwargs", _build_policy_kwargs) or {}
        kwargs = updated_kwargs(_for_acting(saved_kwargs))
        policy = _construct(cls, kwargs, archive, weight_bytes)
        policy.load_state_dict(updated_weights(weights, policy.state_dict()), strict=True)
        policy.to("cpu").set_training_mode(False)
        if archive.field("use_sde"):
            policy.reset_noise()  # type: ignore[operator]
    return policy


def algorithm_of(policy: BasePolicy, archive: Archive) -> str:
    """The zip names no algorithm, but its policy class and hyperparameters tell them apart."""
    modules = (cls.__module__ for cls in type(policy).__mro__)
    family = next(_POLICY_MODULES[module] for module in modules if module in _POLICY_MODULES)
    if family == "A2C":
        return next((name for key, name in _ACTOR_CRITICS.items() if key in archive), "custom")
    if family == "TD3" and _is_ddpg(archive):
        return "DDPG"
    return family


def _is_ddpg(archive: Archive) -> bool:
    """SB3's DDPG is TD3 with no delayed updates and no target noise."""
    return bool(archive.field("policy_delay") == 1 and archive.field("target_noise_clip") == 0)


def _is_policy_class(value: object) -> TypeGuard[type[BasePolicy]]:
    return isinstance(value, type) and issubclass(value, BasePolicy)


def _build_policy_class(builder: Builder, node: object) -> type[BasePolicy]:
    """A policy class of SB3 or sb3-contrib. Nothing else in their modules can be reached."""
    if not (isinstance(node, Name) and node.module in _POLICY_MODULES):
        raise builder.refusal(node)
    try:
        module = importlib.import_module(node.module)
    except ImportError as error:
        raise ImportError(
            f"{builder.what} is from sb3-contrib, which cannot be imported; "
            "install it with: pip install 'mcp-gym[sb3]'"
        ) from error
    cls = vars(module).get(node.name)
    if not _is_policy_class(cls):
        raise builder.refusal(node)
    return cls


def _build_policy_kwargs(builder: Builder, node: object) -> object:
    return builder.build(_for_acting(builder.items_of(node)), _LAYERS)


def _for_acting(kwargs: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in kwargs.items() if key not in _TRAINING_ONLY}


def _construct(
    cls: type[BasePolicy], kwargs: dict[str, Any], archive: Archive, weight_bytes: int
) -> BasePolicy:
    """Call the policy class as its algorithm's ``_setup_model`` does."""
    args = [archive.field("observation_space"), archive.field("action_space")]
    is_ars = "n_delta" in archive
    if not is_ars:  # all the others take a schedule of learning rates
        args.append(lambda progress: 0.0)
    if issubclass(cls, ActorCriticPolicy):
        kwargs["use_sde"] = bool(archive.field("use_sde"))
    if cls.__module__ in _POLICY_MODULES and "ortho_init" in inspect.signature(cls).parameters:
        # The first weights are overwritten, and orthogonal ones take cubic time to draw.
        kwargs["ortho_init"] = False
    if archive.trust:  # its own layers may allocate more than they save
        return cls(*args, **kwargs)
    what = f"the network that {archive.path} describes"
    with _AllocationLimit(what, most_numbers=weight_bytes + SPARE_NUMBERS):
        return cls(*args, **kwargs)


class _AllocationLimit(TorchFunctionMode):
    """Stops a constructor before it allocates a network far larger than the saved weights."""

    def __init__(self, what: str, most_numbers: int) -> None:
        self._tensors = Budget(what, MAX_TENSORS, "tensors")
        self._numbers = Budget(what, most_numbers, "parameters for weights of that size")

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if func in (torch.empty, torch.zeros, torch.ones):
            # Each takes a shape as one argument, or as several.
            shape = args[0] if args and isinstance(args[0], Sequence) else args
            self._tensors.spend()
            # An empty axis counts as 1, so that it cannot hide a huge one.
            self._numbers.spend(math.prod(max(int(length), 1) for length in shape))
        return func(*args, **(kwargs or {}))
