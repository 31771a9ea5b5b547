"""Certified risk of the discounted cost of a Markov cost process (MCP), or of any policy.

The names load on first use, so that the command line starts quickly.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluators._api import *  # noqa: F403
else:

    def __dir__() -> list[str]:
        names = vars(import_module("evaluators._api")).items()
        return [n for n, v in names if n[0] != "_" and (n == "papers" or type(v) is not ModuleType)]

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return __dir__()
        if name[0] != "_" and not find_spec(f"{__name__}.{name}") and name in __dir__():
            return getattr(import_module("evaluators._api"), name)
        if name == "papers":
            return import_module("evaluators.papers")
        raise AttributeError(f"module 'evaluators' has no attribute {name!r}")
