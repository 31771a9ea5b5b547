"""The parts of an SB3 model that we need, wherever its algorithm keeps them."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import Distribution, StateDependentNoiseDistribution
from stable_baselines3.common.policies import BasePolicy

from evaluators.policies.introspection import has_parameter
from evaluators.policies.modes import restoring_modes

#: The modules whose code is known to act as SB3 documents it.
SB3_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")

#: A whole model, or its policy network alone.
Sb3Model = BaseAlgorithm | BasePolicy


def is_sb3_method(owner: object, name: str) -> bool:
    """Whether this method is the libraries' own, and not overridden, replaced or decorated."""
    method = getattr(owner, name, None)
    if not inspect.ismethod(method) or method.__self__ is not owner:
        return False
    # A decorator may copy __module__, but a function keeps the globals of the code that wrote it.
    written_in: str = getattr(method, "__globals__", {}).get("__name__", "")
    return written_in.startswith(SB3_LIBRARIES)


def has_sb3_predict(network: Sb3Model) -> bool:
    """Whether a network goes from an observation to its layers, and back, by SB3's own code."""
    return is_sb3_method(network, "predict") and is_sb3_method(network, "_predict")


def network_of(model: Sb3Model) -> BasePolicy:
    return model.policy if isinstance(model, BaseAlgorithm) else model


def acting_part(model: Sb3Model) -> torch.nn.Module:
    """The network's ``actor`` if it has one, as in SAC and TD3, or else the whole network."""
    network = network_of(model)
    return getattr(network, "actor", network)


def action_distribution(model: Sb3Model) -> Distribution | None:
    """The object that it samples its actions from. DQN and TD3 have none."""
    return getattr(acting_part(model), "action_dist", None)


def uses_sde(model: Sb3Model) -> bool:
    """Whether it explores with generalised state-dependent noise (gSDE)."""
    return isinstance(action_distribution(model), StateDependentNoiseDistribution)


def is_recurrent(model: Sb3Model) -> bool:
    return hasattr(model, "lstm_actor")


def is_maskable(model: Sb3Model) -> bool:
    return has_parameter(model.predict, "action_masks")


@contextmanager
def undisturbed(model: Sb3Model) -> Iterator[None]:
    """Act in eval mode, then put back each layer's mode and the action distribution.

    The model may be in training, which must go on as if we had never looked.
    """
    network = network_of(model)
    distribution = action_distribution(model)
    attributes = {} if distribution is None else vars(distribution)
    saved = dict(attributes)
    try:
        with restoring_modes(network), torch.no_grad():
            network.set_training_mode(False)
            yield
    finally:
        attributes.clear()
        attributes.update(saved)
