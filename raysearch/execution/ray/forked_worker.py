"""What a forked worker inherits. Importing this loads all that its first task would."""

import pkgutil
from importlib import import_module

from raysearch import engine, imports

with imports.gc_paused():
    import pydantic.v1  # noqa: F401 (Ray's serializer imports it.)
    from numba.core.registry import cpu_target

    from raysearch.execution.ray import trainable  # noqa: F401
    from raysearch.execution.ray.node_patches import run_worker  # noqa: F401
    from raysearch.families import FAMILIES
    from raysearch.models import get_family

    cpu_target.target_context.refresh()  # Imports the implementations of numba's functions.
    for module in pkgutil.walk_packages(engine.__path__, f"{engine.__name__}."):
        import_module(module.name)
    for name in FAMILIES:
        get_family(name)
