from importlib.util import find_spec

if find_spec("jax") is None:  # it needs Python 3.11
    collect_ignore_glob = ["*.py"]
