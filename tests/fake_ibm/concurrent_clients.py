"""The entry point of child processes that make the same `run` call concurrently."""

import time

import numpy as np

from fake_ibm import child_processes
from qrp_hw import IBM, Limits, Simulator, brickwall, run


def run_concurrent_client(environment, barrier, store, on_ibm, name):
    """Wait at `barrier`, call `run` with the shared `store`, and save the values as `{name}.npy`.

    The backend is the fake IBM server if `on_ibm` is true, and otherwise the simulator. The file
    `{name}.worked` records that this process collected shots itself.
    """
    child_processes.initialize_child(environment)

    def sleep_in_callback(_):
        """Widen the race window between the decision to collect shots and their storage."""
        (store / f"{name}.worked").touch()
        time.sleep(0.3)
        return True

    if on_ibm:
        backend = IBM("small", 100, confirm=sleep_in_callback, limits=Limits(executions=32))
        progress = None
    else:
        backend = Simulator()
        progress = sleep_in_callback
    barrier.wait()
    features = run(
        brickwall(1, 1), [0.1, 0.9, 0.4], backend=backend, shots=96, store=store, progress=progress
    )
    np.save(store / f"{name}.npy", features.values)
