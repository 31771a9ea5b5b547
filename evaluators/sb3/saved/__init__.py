"""The files of a saved agent, read without running any code that they hold.

`evaluators.sb3.loading.load_agent` puts the parts together:

- `archive` opens the model zip, and `networks` rebuilds the policy from it, with `old_agents`
  translating one that SB3 1.x saved.
- `zoo` reads the settings of an RL Zoo run, and `normalizers` finds and reads ``VecNormalize``'s
  file. `preprocessing` puts the normaliser and the frame stack in order.
- Every pickle is read by `unpickling` as an inert description, from which `values` rebuilds only
  spaces, arrays and plain data. `refusals` has the errors and the limits that all of them share.
"""
