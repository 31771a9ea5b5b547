"""A deep copy that cannot harm the original."""

import io
import pickle
import types
from typing import TypeVar

_T = TypeVar("_T")
#: What a clone shares with its original. Pickle could not find local classes and functions by name.
_SHARED = (type, types.FunctionType, types.ModuleType)


def clone(original: _T) -> _T | None:
    """A deep copy, or None if there can be none.

    Anything with a finaliser is refused, since its copy would close the original's pipe or handle.
    """
    shared: list[object] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            if isinstance(item, _SHARED):
                shared.append(item)
                return len(shared) - 1
            if hasattr(type(item), "__del__"):
                raise pickle.PicklingError(f"{type(item).__name__} owns a resource")
            return None

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return shared[index]

    buffer = io.BytesIO()
    try:
        Writer(buffer).dump(original)
        buffer.seek(0)
        copied: _T = Reader(buffer).load()
    except Exception:  # an env's own pickling may raise anything
        return None
    return copied
