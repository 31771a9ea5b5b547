"""Every form of env, behind one interface.

A `Source` holds what the user passed. Each evaluation opens it as a `Simulator`:

=========================================  ==============================================
what the user passed                       simulator
=========================================  ==============================================
an id, or a function that builds an env    `factory.FactorySimulator`
an env, or a vector env of separate envs   `instances.InstanceSimulator`
the same, under wrappers that change it    `wrapped_vector.WrappedVectorSimulator`
a vector env with no separate envs inside  `native_vector.NativeVectorSimulator`
=========================================  ==============================================

A simulator supplies *copies*, each an env that runs one episode at a time, and *lanes*, which step
several episodes side by side. `base` defines both. The *core* of an env is what lies inside all its
wrappers, and its *layers* are the wrappers and the core.
"""
