"""From a user's Python function to a JAX program that is known to do the same.

To *trace* a function is to call it once on placeholders, and record the array operations that it
performs. Whatever else it read is frozen into the record. So a trace stands for the function only
if the function is *pure*: its result depends on its arguments alone, and a call changes nothing.
`traced` makes the trace and checks that, with the help of `reachable`.
"""
