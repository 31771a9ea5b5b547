"""Most programs here run for a millisecond, so optimising their machine code is wasted.

It is kept wherever it could matter: for `walk()` under `STEER`, on which episodes are compared to
the bit, and in any test that asks for the fixture ``optimised``.
"""

from importlib.util import find_spec

import pytest

if find_spec("jax") is None:  # it needs Python 3.11
    collect_ignore_glob = ["*.py"]
else:
    import jax

    from tests.jax.worlds import run, walk


@pytest.fixture(scope="session")
def main_program():
    run(walk())


@pytest.fixture(autouse=True)
def unoptimised(main_program):
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def optimised(unoptimised):
    jax.config.update("jax_disable_most_optimizations", False)
