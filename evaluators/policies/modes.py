"""Putting a torch module in eval mode, and back, without importing torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from evaluators.policies.introspection import comes_from


class TorchModule(Protocol):
    """The part of ``torch.nn.Module`` that deals with its mode."""

    training: bool

    def train(self, mode: bool) -> object: ...

    def modules(self) -> Iterator["TorchModule"]: ...

    def children(self) -> Iterator["TorchModule"]: ...


def is_torch_module(value: object) -> bool:
    return comes_from(value, "torch.nn.modules.module")


@contextmanager
def in_eval_mode(module: TorchModule) -> Iterator[None]:
    with restoring_modes(module):
        _set_mode(module, training=False)
        yield


@contextmanager
def restoring_modes(module: TorchModule) -> Iterator[None]:
    """Put back each layer's own mode afterwards, since a user may have frozen only some."""
    modes = [(layer, layer.training) for layer in module.modules() if _has_mode(layer)]
    try:
        yield
    finally:
        # Setting a layer sets those inside it too, and they come later in the list.
        for layer, training in modes:
            if layer.training != training:
                _set_mode(layer, training=training)
        # A shared layer is listed once, and may have been set again by its second owner.
        for layer, training in modes:
            layer.training = training


def _has_mode(module: TorchModule) -> bool:
    """Frozen TorchScript has none."""
    return hasattr(module, "training")


def _set_mode(module: TorchModule, *, training: bool) -> None:
    if not _has_mode(module):
        return
    try:
        module.train(training)  # a layer may do more here than set its flag
    except NotImplementedError:  # an exported module refuses, also as a part of another
        module.training = training
        for child in module.children():
            _set_mode(child, training=training)
