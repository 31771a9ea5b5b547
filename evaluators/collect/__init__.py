"""From a policy and a simulator to an episode table.

The plain run defines the answer: episode i is what a new env, or the very object that the user
passed, gives when it is reset with that episode's seeds, alone, under the policy started afresh.
`alone` is that loop. Every faster way is a shortcut, which `choice` takes only if it is right by
construction or the checks have seen it agree.
"""
