"""Importing the code that a command line names."""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any


def module(name: str) -> ModuleType:
    """A module by name, or by the path of its file. The current folder is searched first.

    Only a module that is there brings its folder onto the path. Afterwards that folder comes last,
    so that a stray ``numba.py`` beside it cannot stand in for a library.
    """
    path = Path(name)
    is_file = path.suffix == ".py"
    folder = str(path.parent.resolve() if is_file else Path.cwd())
    name = path.stem if is_file else name
    package = name.partition(".")[0]
    found = PathFinder.find_spec(package, [folder])
    if package in sys.modules or found is None:
        return importlib.import_module(name)
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)
        sys.path.append(folder)  # for its later imports, and for workers


def imported(option: str, spec: str) -> Any:
    """What ``MODULE:NAME`` names."""
    place, _, name = spec.rpartition(":")
    if not place:
        raise ValueError(f"{option} is {spec!r}: no such file, and not of the form MODULE:FUNCTION")
    try:
        return getattr(module(place), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise ValueError(f"cannot load {option} {spec!r}: {error}") from None


def env(spec: str) -> Any:
    """An id, with its module imported, or an env, or a function that builds one."""
    place, _, name = spec.rpartition(":")
    if not place:
        return spec
    found = getattr(module(place), name, None)
    if callable(found) or hasattr(found, "step") or hasattr(found, "transition"):
        return found
    return f"{Path(place).stem}:{name}" if place.endswith(".py") else spec
