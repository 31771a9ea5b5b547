"""Putting a torch module in eval mode, and back. This needs no import of torch."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def modes_kept(module: Any) -> Iterator[None]:
    """Put back each layer's own mode afterwards."""
    modes = [(layer, layer.training) for layer in module.modules() if hasattr(layer, "training")]
    try:
        yield
    finally:
        for layer, mode in modes:  # each comes before the layers in it
            if layer.training != mode:
                _set_mode(layer, mode)
        for layer, mode in modes:  # a shared layer may have been set again by its second owner
            layer.training = mode


@contextmanager
def in_eval_mode(module: Any) -> Iterator[None]:
    with modes_kept(module):
        _set_mode(module, False)
        yield


def _set_mode(module: Any, training: bool) -> None:
    """By ``train``, since a layer may do more there than set its flag."""
    if not hasattr(module, "training"):  # a frozen script has no mode
        return
    with suppress(NotImplementedError):  # an exported module refuses, also as a part of another
        module.train(training)
        return
    module.training = training
    for child in module.children():
        _set_mode(child, training)
