"""Certified risk of the discounted cost of a Markov cost process (MCP), or of any policy."""

import lazy_loader

# The public names are listed in `__init__.pyi`. They load on first use, so that the command line's
# help is instant and a worker imports only what it runs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
