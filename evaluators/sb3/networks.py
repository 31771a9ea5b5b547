"""Rebuilding the policy network of a saved model, and naming the algorithm that trained it."""

import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from stable_baselines3.common import torch_layers
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from torch.overrides import TorchFunctionMode

from evaluators.sb3.archive import Archive
from evaluators.sb3.legacy import current_kwargs, current_weights
from evaluators.sb3.reading import Budget, Refusal, reading
from evaluators.sb3.unpickling import Name
from evaluators.sb3.values import Builder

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
    cls = archive.field("policy_class", _policy_class)
    if not (isinstance(cls, type) and issubclass(cls, BasePolicy)):
        raise Refusal(f"{archive.path} names no policy class; give a zip written by model.save")
    weights, size = archive.weights()
    remedy = "save it again with the installed Stable-Baselines3"
    with reading(f"the policy in {archive.path}", remedy), torch.no_grad():
        kwargs = _needed(archive.field("policy_kwargs", _policy_kwargs) or {})
        policy = _construct(cls, current_kwargs(kwargs), archive, size)
        policy.load_state_dict(current_weights(weights, policy.state_dict()), strict=True)
        policy.to("cpu").set_training_mode(False)
        if archive.field("use_sde"):
            policy.reset_noise()  # type: ignore[operator]
    return policy


def algorithm_of(policy: BasePolicy, archive: Archive) -> str:
    """The zip names no algorithm, but its policy class and hyperparameters tell them apart."""
    modules = (cls.__module__ for cls in type(policy).__mro__)
    family = next(_POLICY_MODULES[module] for module in modules if module in _POLICY_MODULES)
    if family == "A2C":
        markers = {"cg_max_steps": "TRPO", "clip_range": "PPO", "gae_lambda": "A2C"}
        return next((name for key, name in markers.items() if key in archive), "custom")
    if family == "TD3":
        plain = archive.field("policy_delay") == 1 and archive.field("target_noise_clip") == 0
        return "DDPG" if plain else "TD3"
    return family


def _policy_class(builder: Builder, node: Any) -> Any:
    if not (isinstance(node, Name) and node.module in _POLICY_MODULES):
        raise builder.refuse(node)
    try:
        module = importlib.import_module(node.module)
    except ImportError as error:
        raise ImportError(
            f"{builder.what} is from sb3-contrib, which cannot be imported; "
            "install it with: pip install 'mcp-gym[sb3]'"
        ) from error
    cls = vars(module).get(node.name)
    if not (isinstance(cls, type) and issubclass(cls, BasePolicy)):
        raise builder.refuse(node)
    return cls


def _policy_kwargs(builder: Builder, node: Any) -> Any:
    return builder.build(_needed(builder.mapping(node)), _LAYERS)


def _needed(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in kwargs.items() if key not in _TRAINING_ONLY}


def _construct(cls: Any, kwargs: dict[str, Any], archive: Archive, size: int) -> BasePolicy:
    """Call the policy class as its algorithm's ``_setup_model`` does."""
    args = [archive.field("observation_space"), archive.field("action_space")]
    if "n_delta" not in archive:  # ARS alone has no learning rate
        args.append(lambda progress: 0.0)
    if issubclass(cls, ActorCriticPolicy):
        kwargs["use_sde"] = bool(archive.field("use_sde"))
    if cls.__module__ in _POLICY_MODULES and "ortho_init" in inspect.signature(cls).parameters:
        # The first weights are overwritten, and orthogonal ones take cubic time to draw.
        kwargs["ortho_init"] = False
    ration = _Rationed(f"the network that {archive.path} describes", size + SPARE_NUMBERS)
    # A trusted file's own layers may allocate more than they save.
    with nullcontext() if archive.trust else ration:
        policy: BasePolicy = cls(*args, **kwargs)
    return policy


class _Rationed(TorchFunctionMode):
    """Stops a constructor before it allocates a network far larger than the saved weights."""

    def __init__(self, what: str, numbers: int) -> None:
        self._tensors = Budget(what, MAX_TENSORS, "tensors")
        self._numbers = Budget(what, numbers, "parameters for weights of that size")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones):
            shape = args[0] if args and isinstance(args[0], Sequence) else args
            self._tensors.spend()
            self._numbers.spend(math.prod(max(int(length), 1) for length in shape))
        return func(*args, **(kwargs or {}))
