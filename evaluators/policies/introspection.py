"""What can be known of a user's function or object without calling it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv


def comes_from(value: object, module: str) -> bool:
    """Whether its class, or a base class, is defined in a module whose name starts with this.

    Unlike ``isinstance``, it needs no import of a library that may be slow to load, or absent.
    """
    return any(kind.__module__.startswith(module) for kind in type(value).__mro__)


def function_name(value: object) -> str:
    """``module:name`` for a function, or for an object's class."""
    named = value if hasattr(value, "__name__") else type(value)
    return f"{getattr(named, '__module__', None)}:{named.__name__}"


def reset_method(owner: object) -> Callable[[], object] | None:
    """The ``reset()`` that clears an object's memory, if it has one that needs no arguments."""
    while isinstance(owner, partial) and not hasattr(owner, "reset"):
        owner = owner.func
    reset: Callable[..., object] | None = getattr(owner, "reset", None)
    if not callable(reset):
        return None
    if any(_is_required(parameter) for parameter in _parameters(reset).values()):
        return None
    return reset


def refuse_hidden_reset(function: object) -> None:
    """Refuse a method, such as ``agent.act``, of an object that has a ``reset()``.

    Never to call that could let one episode's memory reach the next, where the checks may not see
    it, as with a start-up phase that is already over. To call it could erase what was learnt.
    """
    if reset_method(function) is not None:
        return
    while isinstance(function, partial):
        function = function.func
    if not inspect.ismethod(function):
        return
    owner = function.__self__
    if isinstance(owner, gymnasium.Env | VectorEnv):  # whose reset() is called anyway
        return
    if reset_method(owner) is not None:
        raise TypeError(
            f"{function_name(function)} is a method of an object that has a reset(), which may or "
            "may not be meant for the start of each episode. To have it called then, pass an "
            "object with both __call__ and reset(); to leave it out, pass a lambda that calls the "
            "method"
        )


def asks_for_rng(function: Callable[..., object]) -> bool:
    """Whether it has a parameter ``rng``, and no generator of its own as the default."""
    parameter = _parameters(function).get("rng")
    if parameter is None:
        return False
    return _is_required(parameter) or parameter.default is None


def told_to_sample(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with ``deterministic=False``, if it has that parameter."""
    if has_parameter(function, "deterministic"):
        return partial(function, deterministic=False)
    return function


def has_parameter(function: Callable[..., object], name: str) -> bool:
    return name in _parameters(function)


def accepts(function: Callable[..., object], *keywords: str) -> bool:
    """Whether it can be called with one argument and these keywords, as far as can be seen."""
    try:
        inspect.signature(function).bind(None, **dict.fromkeys(keywords))
    except TypeError:
        return False
    except ValueError:  # some compiled functions have no signature
        return True
    return True


def _parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # some compiled functions have no signature
        return {}


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic
