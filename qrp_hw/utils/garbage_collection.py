"""Keep Python's cyclic garbage collector from scanning the imported libraries.

Importing Qiskit, numba and Matplotlib creates several hundred thousand objects that live until the
process ends. Scanning them takes 0.3 s during the imports, and 0.4 s at exit.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def pause_collection() -> Iterator[None]:
    """Disable the garbage collector within the context."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def freeze_imported_objects() -> Iterator[None]:
    """Exempt from collection all objects that exist during an import, or at exit.

    Reference cycles that are created between imports are collected as usual. This affects the
    whole process, so it is for the command line and not for library functions.
    """
    module_count = 0

    def freeze_after_import(phase: str, _: dict[str, int]) -> None:
        """Freeze all objects before a collection, if a module was imported since the last one."""
        nonlocal module_count
        if phase == "start" and len(sys.modules) != module_count:
            module_count = len(sys.modules)
            gc.freeze()

    atexit.register(_retain_module_globals)
    gc.callbacks.append(freeze_after_import)
    try:
        yield
    finally:
        gc.callbacks.remove(freeze_after_import)


def _retain_module_globals() -> None:
    """Keep the interpreter from deallocating the modules' objects one by one at exit.

    A frozen reference cycle holds them, so the operating system releases their memory at once.
    Exit handlers still run, and the standard streams are still flushed.
    """
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    retained: list[object] = [vars(module).copy() for module in modules]
    retained.append(retained)
    gc.freeze()
