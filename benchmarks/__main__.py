"""Run the named benchmarks, or all of them. docs/benchmarks.md has their figures."""

import importlib
import sys

NAMES = [
    "episodes",
    "transitions",
    "duals",
    "stopping",
    "probabilities",
    "split",
    "clipping",
    "pairing",
    "speed",
    "limit",
    "cores",
    "networks",
    "device",
    "checks",
    "bounds",
    "exact",
    "learning",
    "logs",
    "off_policy",
    "off_policy_coverage",
    "features",
    "workflows",
    "coverage",
]

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
        module.main()
