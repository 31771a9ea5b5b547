"""Envs that are pure JAX functions.

`interfaces` hides the differences between Gymnasium's and gymnax's, and `dynamics` traces the
result. That one trace is then run by `env` an episode at a time, by `lanes` many at a time, and by
`evaluators.collect.jax` inside the compiled loop.
"""
