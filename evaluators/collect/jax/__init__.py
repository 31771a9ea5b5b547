"""An env, a policy and their signals as one loop on JAX's device."""
