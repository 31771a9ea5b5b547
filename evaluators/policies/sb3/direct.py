"""A stock feed-forward network's deterministic actions, without the cost of ``predict``.

``predict`` spends most of its time on modes, conversions and a distribution. This does its
arithmetic alone, by the same operations, and is used only once it is seen to give the same bits.
For many episodes at once, whose rounding differs from one's anyway, it takes numpy's quicker tanh.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from mcp_gym.aliases import Array

_Layer = Callable[[torch.Tensor], torch.Tensor]
_PROBE_SCALES = np.geomspace(0.01, 100, 32)  # so that some actions saturate, and some do not


class Direct:
    """Maps a batch of flat observations to actions, or to None if one is not a number."""

    def __init__(self, network: Any, modules: list[nn.Module]) -> None:
        self._network, self._space = network, network.action_space
        self._exact = [layer for module in modules for layer in _layers(module)]
        self._quick = [_numpy_tanh if layer is torch.tanh_ else layer for layer in self._exact]

    @classmethod
    def of(cls, network: Any) -> "Direct | None":
        """For a network whose parts are all stock. Call it in the mode in which it acts."""
        space = network.observation_space
        is_flat = isinstance(space, spaces.Box) and len(space.shape) == 1
        if not (is_flat and isinstance(network.action_space, spaces.Box | spaces.Discrete)):
            return None
        extractor, modules = _parts(network)
        if type(extractor) is not FlattenExtractor or network.device.type != "cpu":
            return None
        direct = cls(network, modules)
        draws = np.random.default_rng(0).normal(size=(len(_PROBE_SCALES), *space.shape))
        batch = (draws * _PROBE_SCALES[:, None]).astype(np.float32)
        try:
            ours = direct(batch, exact=True)
            theirs = network.predict(batch, deterministic=True)[0]
        except Exception:  # if `predict` is at fault, it raises again in an episode
            return None
        is_same = ours is not None and ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
        return direct if is_same else None

    def __call__(self, batch: Array, *, exact: bool) -> Array | None:
        values = torch.from_numpy(batch.astype(np.float32))
        for layer in self._exact if exact else self._quick:
            values = layer(values)
        outputs: Array = values.numpy()
        if math.isnan(np.add.reduce(outputs, axis=None)):
            return None
        space = self._space
        if isinstance(space, spaces.Discrete):
            return np.asarray(outputs.argmax(axis=1))
        if self._network.squash_output:
            return np.asarray(self._network.unscale_action(outputs))
        return np.asarray(np.minimum(np.maximum(outputs, space.low), space.high))


def _parts(network: Any) -> tuple[object, list[nn.Module]]:
    """A network's features extractor, and the modules from there to its action."""
    kind = type(network)
    if kind is ActorCriticPolicy:
        squash = [nn.Tanh()] if network.squash_output else []
        body = [network.mlp_extractor.policy_net, network.action_net, *squash]
        return network.pi_features_extractor, body
    if kind is DQNPolicy:
        return network.q_net.features_extractor, [network.q_net.q_net]
    if kind is SACPolicy:
        actor = network.actor
        return actor.features_extractor, [actor.latent_pi, actor.mu, nn.Tanh()]
    if kind is TD3Policy:
        return network.actor.features_extractor, [network.actor.mu]
    return None, []


def _numpy_tanh(values: torch.Tensor) -> torch.Tensor:
    array = values.numpy()
    np.tanh(array, out=array)
    return values


def _layers(module: nn.Module) -> Iterator[_Layer]:
    """The usual layers as plain functions, which take half the time of a module's call."""
    if type(module) is nn.Sequential:
        for child in module:
            yield from _layers(child)
    elif type(module) is nn.Linear and module.bias is not None:
        bias, weights = module.bias.detach(), module.weight.detach().t()
        yield lambda values: torch.addmm(bias, values, weights)
    elif type(module) is nn.Tanh:
        yield torch.tanh_
    elif type(module) is nn.ReLU:
        yield torch.relu_
    else:
        yield module
