"""Select a kernel and its thread count by their estimated costs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.utils import threads
from qrp_hw.utils.memory import require_memory

_MIN_PARALLEL_BATCH_NANOSECONDS = 5e5


class Cost(NamedTuple):
    """The estimated run time and peak memory of a simulation."""

    nanoseconds: float
    memory_bytes: float


class KernelCandidate(Protocol):
    """A kernel or sampler that has estimated its cost, and has not allocated anything yet."""

    @property
    def cost(self) -> Cost:
        """The estimated run time and peak memory."""


def select_fastest_kernel[K: KernelCandidate](
    operators: StepOperators, candidates: Sequence[K]
) -> K:
    """Return the fastest of `candidates` that needs at most 1 GiB, or twice the minimum memory.

    `operators` only supplies the qubit counts for the error message.

    Raises:
        TooLargeError: That candidate does not fit in the available memory.
    """
    min_bytes = min(candidate.cost.memory_bytes for candidate in candidates)
    max_bytes = max(2 * min_bytes, 2**30)
    eligible = [candidate for candidate in candidates if candidate.cost.memory_bytes <= max_bytes]
    fastest = min(eligible, key=lambda candidate: candidate.cost.nanoseconds)
    check_simulation_memory(operators, fastest.cost.memory_bytes)
    return fastest


def check_simulation_memory(operators: StepOperators, required_bytes: float) -> None:
    """Raise `TooLargeError`, naming the reservoir's size, if `required_bytes` are not available."""
    # The remedy gives no qubit count. Each qubit multiplies the memory by a factor from 1 to 16,
    # which depends on the kernel, on the step's connectivity and on whether the qubit is hidden.
    remedy = "Use several smaller reservoirs, with fewer qubits or fewer layers."
    if operators.memory_qubits:
        remedy += (
            " Or simulate `device.scaled(reset_memory=0)`, since each qubit whose reset depends on"
            " its last outcome doubles the state."
        )
    size = f"{len(operators.accessible)} accessible and {len(operators.hidden)} hidden qubits"
    require_memory(required_bytes, f"Simulating a reservoir of {size}", remedy)


def choose_sampler_thread_count(batch_nanoseconds: float) -> int:
    """Return all available threads if a batch's estimated time exceeds 0.5 ms, and else 1."""
    if batch_nanoseconds > _MIN_PARALLEL_BATCH_NANOSECONDS:
        return threads.get_available_thread_count()
    return 1
