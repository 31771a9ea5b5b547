"""A deep copy that cannot harm the original."""

import io
import pickle
import types
from typing import Any, TypeVar

_T = TypeVar("_T")
_SHARED = (type, types.FunctionType, types.ModuleType)


def clone(original: _T) -> _T | None:
    """A deep copy, or None if there can be none.

    Anything with a finaliser is refused, since its copy would close the original's pipe or handle.
    """
    shared: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if isinstance(item, _SHARED):
                shared.append(item)
                return len(shared) - 1
            if hasattr(type(item), "__del__"):
                raise pickle.PicklingError(f"{type(item).__name__} owns a resource")
            return None

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: Any) -> Any:
            return shared[index]

    buffer = io.BytesIO()
    try:
        Writer(buffer).dump(original)
        copied: _T = Reader(io.BytesIO(buffer.getvalue())).load()
    except Exception:  # an env's own pickling may raise anything
        return None
    return copied
