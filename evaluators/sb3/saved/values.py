"""Rebuilding spaces, arrays and plain data from the description of a pickle.

A *node* is any part of what `InertUnpickler.describe` returns.
"""

import io
import pickle
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Literal, TypeGuard

import numpy as np
from gymnasium import spaces

from evaluators.sb3.saved.refusals import Budget, Untrusted, one_line, reading
from evaluators.sb3.saved.unpickling import (
    MAX_INSTRUCTIONS,
    MAX_PICKLE_BYTES,
    Call,
    InertUnpickler,
    Name,
)
from mcp_gym.aliases import Array, Space

_SPACE = re.compile(
    r"gym(nasium)?\.spaces\.\w+\.(?P<kind>Box|Discrete|MultiDiscrete|MultiBinary|Dict)"
)
_RUNNING_MEAN_STD = Name("stable_baselines3.common.running_mean_std", "RunningMeanStd")
_ORDERED_DICT = Name("collections", "OrderedDict")
_DTYPE = Name("numpy", "dtype")
#: Flags and numbers only. An object dtype would read the file's bytes as pointers.
_PLAIN_DTYPE = re.compile(r"[biuf]\d{1,2}")


class Builder:
    """Builds values through their public constructors. Anything unknown is `Untrusted`.

    ``what`` names the file in an error.
    """

    def __init__(self, what: str) -> None:
        self.what = what
        self._values = Budget(what, MAX_INSTRUCTIONS, "values")
        self._bytes = Budget(what, MAX_PICKLE_BYTES, "bytes of arrays")

    def build(self, node: object, classes: Mapping[Name, type] | None = None) -> Any:
        """The value that ``node`` describes. It may name, but not call, one of ``classes``."""
        self._values.spend()
        if isinstance(node, Name):
            if classes is None or node not in classes:
                raise self.refusal(node)
            return classes[node]
        if isinstance(node, list | tuple):
            return type(node)(self.build(item, classes) for item in node)
        if isinstance(node, dict) or _is_call_of(node, _ORDERED_DICT):
            items = self.items_of(node).items()
            return {self.build(key): self.build(value, classes) for key, value in items}
        if isinstance(node, Call):
            return self._object(node)
        return node

    def items_of(self, node: object) -> dict[Any, object]:
        """The items of a dict, still unbuilt, so that those not needed can be left alone."""
        if _is_call_of(node, _ORDERED_DICT) and node.args == ():
            return dict(node.items)
        if not isinstance(node, dict):
            raise self.refusal(node)
        return node

    def attributes_of(self, node: object, cls: Name) -> dict[str, object]:
        """The unbuilt attributes of an instance of ``cls``."""
        if not _is_call_of(node, cls):
            raise self.refusal(node)
        return self.items_of(node.state)

    def refusal(self, node: object) -> Exception:
        """The error for a node that is not what was expected."""
        while isinstance(node, Call):
            node = node.callee
        if not isinstance(node, Name):
            return TypeError(f"it holds an unexpected {type(node).__name__}")
        if node.module.startswith("cloudpickle"):  # which stores the user's code by value
            return Untrusted(self.what, "a class or function of its own")
        return Untrusted(self.what, str(node))

    def _object(self, call: Call) -> object:
        if not isinstance(call.callee, Name):
            raise self.refusal(call)
        space = _SPACE.fullmatch(str(call.callee))
        if space:
            return self._space(space["kind"], self.items_of(call.state))
        if call.callee == _RUNNING_MEAN_STD:
            mean = self.build(call.state["mean"])
            return SimpleNamespace(mean=mean, var=self.build(call.state["var"]))
        # NumPy 2 renamed numpy.core.
        match str(call.callee).replace("numpy._core.", "numpy.core."):
            case "numpy.core.multiarray._reconstruct":
                _version, shape, dtype, is_fortran, data = call.state
                return self._array(data, dtype, shape, "F" if is_fortran else "C")
            case "numpy.core.numeric._frombuffer":
                return self._array(*call.args)
            case "numpy.core.multiarray.scalar":
                return self._array(
                    data=call.args[1], dtype=call.args[0], shape=(), order="C"
                ).item()
        raise self.refusal(call)

    def _array(
        self,
        data: bytes,
        dtype: object,
        shape: tuple[int, ...],
        order: Literal["C", "F"],
        axes: tuple[int, ...] | None = None,
    ) -> Array:
        """The arguments are those of NumPy's ``_frombuffer``, with ``dtype`` still a node."""
        stored = self._dtype(dtype)
        self._bytes.spend(len(data))
        flat = np.frombuffer(data, stored).astype(stored.newbyteorder("="))
        if axes is None:
            return flat.reshape(shape, order=order)
        return flat.reshape(shape).transpose(axes)

    def _dtype(self, node: object) -> np.dtype[Any]:
        if not _is_call_of(node, _DTYPE):
            raise self.refusal(node)
        code = node.args[0]
        if not _PLAIN_DTYPE.fullmatch(code):
            raise Untrusted(self.what, f"an array of dtype {code}")
        is_big_endian = node.state[1] == ">"
        return np.dtype(str(code)).newbyteorder(">" if is_big_endian else "<")

    def _space(self, kind: str, attributes: dict[str, object]) -> Space:
        """A Gymnasium space, from the attributes that it shares with the old ``gym`` one."""
        if kind == "Dict":
            # Pairs keep their order, which is the order of the network's inputs.
            return spaces.Dict(list(self.build(attributes["spaces"]).items()))
        if kind == "Box":
            low = self._required_array(attributes["low"])
            high = self._required_array(attributes["high"])
            return spaces.Box(low, high, low.shape, self._dtype(attributes["dtype"]).type)
        if kind == "MultiBinary":
            return spaces.MultiBinary(self.build(attributes["n"]))
        start = self.build(attributes.get("start"))
        if kind == "Discrete":
            return spaces.Discrete(self.build(attributes["n"]), start=start or 0)
        nvec = self._required_array(attributes["nvec"])
        return spaces.MultiDiscrete(nvec, self._dtype(attributes["dtype"]).type, start=start)

    def _required_array(self, node: object) -> Array:
        value = self.build(node)
        if not isinstance(value, np.ndarray):
            raise self.refusal(value)
        return value


#: Makes a value from a node, with a builder's help.
Build = Callable[[Builder, object], object]


def _is_call_of(node: object, name: Name) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.callee == name


def unpickle(data: bytes, what: str, trust: bool, build: Build = Builder.build) -> Any:
    """What ``build`` makes of a pickle. If that needs trust and has it, what pickle itself makes.

    Trusted files take the inert route first as well, since it needs no ``gym`` package.
    """
    with reading(what):
        try:
            description = InertUnpickler(what).describe(io.BytesIO(data))
            return build(Builder(what), description)
        except Untrusted:
            if not trust:
                raise
        try:
            return pickle.loads(data)
        except (ImportError, AttributeError) as error:
            raise ImportError(
                f"{what} needs code that cannot be imported ({one_line(error)}); "
                "install it or put it on the Python path"
            ) from error
