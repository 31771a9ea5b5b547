"""Reading logged episodes, for policies that cannot be run again."""

from evaluators.logs.read import read_log

__all__ = ["read_log"]
