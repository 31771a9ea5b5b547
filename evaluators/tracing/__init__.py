"""From a user's Python function to a JAX program that is known to do the same."""
