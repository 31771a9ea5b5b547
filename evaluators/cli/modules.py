"""Importing the code that a command line names, as ``MODULE:NAME``."""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

OUR_PACKAGES = ("evaluators", "mcp_gym")


def import_object(role: str, spec: str) -> Any:
    """The object that ``MODULE:NAME`` names. ``role`` says what it is for, in an error."""
    module, _, name = spec.rpartition(":")
    if not module:
        raise ValueError(f"{role} is {spec!r}: no such file, and not of the form MODULE:FUNCTION")
    try:
        return getattr(_import_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise ValueError(f"cannot load {role} {spec!r}: {error}") from None


def import_env(spec: str) -> Any:
    """What ``ENV_ID`` stands for: an env, a function that builds one, or an id.

    For ``MODULE:ID`` the module is imported, so that it registers the id.
    """
    module, _, name = spec.rpartition(":")
    if not module:
        return spec
    member = getattr(_import_module(module), name, None)
    is_env = hasattr(member, "step") or hasattr(member, "transition")
    if is_env or callable(member):
        return member
    if module.endswith(".py"):  # Gymnasium takes a module's name, and no path
        return f"{Path(module).stem}:{name}"
    return spec


def _import_module(name_or_path: str) -> ModuleType:
    """A module by its name, or by the path of its file. The current folder is searched first.

    Only a module that is there brings its folder onto the path. Afterwards that folder comes last,
    so that a stray ``numba.py`` beside it cannot stand in for a library.
    """
    path = Path(name_or_path)
    if path.suffix == ".py":
        if not path.is_file():  # or a module of its name would stand in for it
            raise ValueError(f"there is no file {path}")
        name = path.stem
        folder = str(path.parent.resolve())
    else:
        name = name_or_path
        folder = str(Path.cwd())
    package = name.partition(".")[0]
    if PathFinder.find_spec(package, [folder]) is None:
        return importlib.import_module(name)
    _refuse_namesakes(Path(folder), named_file=path if path.suffix == ".py" else None)
    if package in sys.modules:
        return importlib.import_module(name)
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)
        sys.path.append(folder)  # for its later imports, and for workers


def _refuse_namesakes(folder: Path, named_file: Path | None) -> None:
    """Python keeps one module for each name, so a second ``policy.py`` would never be read.

    The same goes for any module beside it that it may import, unless that has a library's name.
    """
    from evaluators.seeding.held import is_users  # which loads numpy

    for file in folder.glob("[!_]*.py"):
        loaded = sys.modules.get(file.stem)
        if loaded is None:
            continue
        origin = getattr(loaded, "__file__", None)
        if origin is not None and Path(origin).resolve() == file.resolve():
            continue
        is_named = named_file is not None and named_file.name == file.name
        # Ours are libraries, even where they run from a checkout.
        is_the_users = origin is not None and is_users(loaded) and file.stem not in OUR_PACKAGES
        if is_named or is_the_users:
            raise ValueError(
                f"{file} cannot be loaded, since {origin or 'a module of Python'} has its name and "
                "would run in its place; rename one"
            )
