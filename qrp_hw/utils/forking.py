"""Call a function in a new interpreter, and keep Qiskit usable in a forked process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable

_CALL_SCRIPT = """
import pickle, sys
function, argument = pickle.load(sys.stdin.buffer)
pickle.dump(function(argument), sys.stdout.buffer)
"""
_IMPORT_PROCESS_ID = os.getpid()


def register_fork_handler() -> None:
    """Make Qiskit single-threaded in every child that this process forks."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_disable_qiskit_threads)


def call_with_thread_pool[A, R](function: Callable[[A], R], argument: A) -> R:
    """Return `function(argument)`, for a Qiskit function that always uses the Rayon thread pool.

    A forked child has no working pool, so it makes the call in a new interpreter.
    """
    if os.getpid() == _IMPORT_PROCESS_ID:
        return function(argument)
    return call_in_subprocess(function, argument)


def call_in_subprocess[A, R](function: Callable[[A], R], argument: A) -> R:
    """Return `function(argument)`, computed by a new interpreter with this module search path.

    It does not use `multiprocessing`, which forbids a pool's workers to start processes.

    Raises:
        subprocess.CalledProcessError: `function` raised an exception or crashed the interpreter.
    """
    response = subprocess.check_output(
        [sys.executable, "-P", "-c", _CALL_SCRIPT],
        input=pickle.dumps((function, argument)),
        env=dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)),
    )
    result: R = pickle.loads(response)
    return result


def _disable_qiskit_threads() -> None:
    """Set the environment variables that stop Qiskit from using threads in this process.

    Qiskit's Rust passes use a global Rayon thread pool, which cannot be restarted. A forked child
    inherits the pool without its threads, so a parallel pass would block forever. Qiskit reads the
    variables on each call.
    """
    os.environ["QISKIT_IN_PARALLEL"] = "TRUE"
    os.environ.pop("QISKIT_FORCE_THREADS", None)
