"""Recognising the classes of optional libraries without importing them."""

import sys
from typing import NamedTuple


class LazyClass(NamedTuple):
    """A class, by name. Until someone has imported its module, nothing can be an instance of it."""

    module: str
    name: str

    def has_instance(self, value: object) -> bool:
        """As ``isinstance(value, cls)``."""
        cls = self._loaded()
        return cls is not None and isinstance(value, cls)

    def is_type_of(self, value: object) -> bool:
        """As ``type(value) is cls``, which leaves out subclasses."""
        return type(value) is self._loaded()

    def _loaded(self) -> type | None:
        return getattr(sys.modules.get(self.module), self.name, None)


_SB3_VEC_ENV = "stable_baselines3.common.vec_env"

MONITOR = LazyClass("stable_baselines3.common.monitor", "Monitor")
VEC_ENV = LazyClass(_SB3_VEC_ENV, "VecEnv")
VEC_MONITOR = LazyClass(_SB3_VEC_ENV, "VecMonitor")
DUMMY_VEC_ENV = LazyClass(_SB3_VEC_ENV, "DummyVecEnv")
SUBPROC_VEC_ENV = LazyClass(_SB3_VEC_ENV, "SubprocVecEnv")
TORCH_TENSOR = LazyClass("torch", "Tensor")
JAX_ARRAY = LazyClass("jax", "Array")
JAX_ENV = LazyClass("evaluators.simulators.jax.env", "JaxEnv")
JAX_VECTOR_ENV = LazyClass("gymnasium.envs.functional_jax_env", "FunctionalJaxVectorEnv")
CARTPOLE_VECTOR_ENV = LazyClass("gymnasium.envs.classic_control.cartpole", "CartPoleVectorEnv")
