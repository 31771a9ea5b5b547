"""Rebuilding spaces, arrays and plain data from the description of a pickle."""

import io
import pickle
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces

from evaluators.sb3.reading import Budget, Untrusted, brief, reading
from evaluators.sb3.unpickling import MAX_INSTRUCTIONS, MAX_PICKLE_BYTES, Call, Name, describe
from mcp_gym.aliases import Array

_SPACE = re.compile(r"gym(nasium)?\.spaces\.\w+\.(Box|Discrete|MultiDiscrete|MultiBinary|Dict)")
_STATISTICS = Name("stable_baselines3.common.running_mean_std", "RunningMeanStd")


class Builder:
    """Builds values through their public constructors. Anything unknown is `Untrusted`."""

    def __init__(self, what: str) -> None:
        self.what = what
        self._values = Budget(what, MAX_INSTRUCTIONS, "values")
        self._bytes = Budget(what, MAX_PICKLE_BYTES, "bytes of arrays")

    def build(self, node: Any, classes: Mapping[Name, type] | None = None) -> Any:
        """The value that ``node`` describes. It may name, but not call, one of ``classes``."""
        self._values.spend()
        if isinstance(node, Name):
            if classes is None or node not in classes:
                raise self.refuse(node)
            return classes[node]
        if isinstance(node, list | tuple):
            return type(node)(self.build(item, classes) for item in node)
        if isinstance(node, dict) or _calls(node, Name("collections", "OrderedDict")):
            items = self.mapping(node).items()
            return {self.build(key): self.build(value, classes) for key, value in items}
        return self._object(node) if isinstance(node, Call) else node

    def mapping(self, node: Any) -> dict[Any, Any]:
        """The items of a dict, still unbuilt, so that those not needed can be left alone."""
        if _calls(node, Name("collections", "OrderedDict")) and node.args == ():
            return dict(node.items)
        if not isinstance(node, dict):
            raise self.refuse(node)
        return node

    def state(self, node: Any, cls: Name) -> dict[Any, Any]:
        """The unbuilt attributes of an instance of ``cls``."""
        if not _calls(node, cls):
            raise self.refuse(node)
        return self.mapping(node.state)

    def refuse(self, node: Any) -> Exception:
        while isinstance(node, Call):
            node = node.callee
        if not isinstance(node, Name):
            return TypeError(f"it holds an unexpected {type(node).__name__}")
        by_value = node.module.startswith("cloudpickle")
        return Untrusted(self.what, "a class or function of its own" if by_value else str(node))

    def _object(self, call: Call) -> Any:
        name = str(call.callee) if isinstance(call.callee, Name) else ""
        if space := _SPACE.fullmatch(name):
            return self._space(space[2], self.mapping(call.state))
        if call.callee == _STATISTICS:
            return SimpleNamespace(**{key: self.build(call.state[key]) for key in ("mean", "var")})
        match name.replace("numpy._core.", "numpy.core."):
            case "numpy.core.multiarray._reconstruct":
                _, shape, dtype, fortran, data = call.state
                return self._array(data, dtype, shape, "F" if fortran else "C")
            case "numpy.core.numeric._frombuffer":
                return self._array(*call.args)
            case "numpy.core.multiarray.scalar":
                return self._array(call.args[1], call.args[0], (), "C").item()
        raise self.refuse(call)

    def _array(self, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Array:
        kind = self._dtype(dtype)
        self._bytes.spend(len(data))
        flat = np.frombuffer(data, kind).astype(kind.newbyteorder("="))
        if axes is None:
            return flat.reshape(shape, order=order)
        return flat.reshape(shape).transpose(axes)

    def _dtype(self, node: Any) -> np.dtype[Any]:
        if not _calls(node, Name("numpy", "dtype")):
            raise self.refuse(node)
        code = node.args[0]
        # An object dtype would read the file's bytes as pointers.
        if not re.fullmatch(r"[biuf]\d{1,2}", code):
            raise Untrusted(self.what, f"an array of dtype {code}")
        return np.dtype(str(code)).newbyteorder(">" if node.state[1] == ">" else "<")

    def _space(self, kind: str, state: dict[str, Any]) -> spaces.Space[Any]:
        """A Gymnasium space, from the attributes that it shares with the old ``gym`` one."""
        if kind == "Dict":
            # Pairs keep their order, which is the order of the network's inputs.
            return spaces.Dict(list(self.build(state["spaces"]).items()))
        if kind == "Box":
            low, high = self._numbers(state["low"]), self._numbers(state["high"])
            return spaces.Box(low, high, low.shape, self._dtype(state["dtype"]).type)
        if kind == "MultiBinary":
            return spaces.MultiBinary(self.build(state["n"]))
        start = self.build(state.get("start"))
        if kind == "Discrete":
            return spaces.Discrete(self.build(state["n"]), start=start or 0)
        nvec = self._numbers(state["nvec"])
        return spaces.MultiDiscrete(nvec, self._dtype(state["dtype"]).type, start=start)

    def _numbers(self, node: Any) -> Array:
        value = self.build(node)
        if not isinstance(value, np.ndarray):
            raise self.refuse(value)
        return value


def _calls(node: Any, name: Name) -> bool:
    return isinstance(node, Call) and node.callee == name


def unpickle(
    data: bytes, what: str, trust: bool, build: Callable[[Builder, Any], Any] = Builder.build
) -> Any:
    """What ``build`` makes of a pickle; or, if that is refused but trusted, the real thing.

    Trusted files take the inert route first as well, since it needs no ``gym`` package.
    """
    with reading(what):
        try:
            return build(Builder(what), describe(io.BytesIO(data), what))
        except Untrusted:
            if not trust:
                raise
        try:
            return pickle.loads(data)
        except (ImportError, AttributeError) as error:
            raise ImportError(
                f"{what} needs code that cannot be imported ({brief(error)}); "
                "install it or put it on the Python path"
            ) from error
