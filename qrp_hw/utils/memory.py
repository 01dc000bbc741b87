"""Refuse a job that would exceed the available memory."""

from collections.abc import Callable

from qrp_hw.exceptions import TooLargeError

_MAX_UNCHECKED_BYTES = 2**24
_refusal_count = 0


def get_refusal_count() -> int:
    """Return how many times `require_memory` has raised `TooLargeError` in this process."""
    return _refusal_count


def get_memory_budget(process_count: int = 1) -> float:
    """Return the bytes that a job may use: 80% of what `process_count` processes can allocate."""
    from qrp_hw.utils.system_limits import get_available_memory

    return 0.8 * get_available_memory(process_count)


def require_memory(
    required_bytes: float,
    description: str,
    remedy: str | Callable[[float], str],
    process_count: int = 1,
) -> None:
    """Raise `TooLargeError` if a job would exceed the memory budget. Call it before allocating.

    Args:
        required_bytes: The job's total memory over all its processes.
        description: The subject of the error message, such as "Simulating a reservoir".
        remedy: The last sentence of the message, or a function that builds it from the fraction of
            the job that would fit.
        process_count: The number of processes that run the job.
    """
    global _refusal_count
    if required_bytes <= _MAX_UNCHECKED_BYTES:
        return
    budget_bytes = get_memory_budget(process_count)
    if required_bytes > budget_bytes:
        _refusal_count += 1
        if not isinstance(remedy, str):
            remedy = remedy(budget_bytes / required_bytes)
        raise TooLargeError(
            f"{description} would need {required_bytes / 1e9:.3g} GB of memory, and "
            f"{budget_bytes / 1e9:.3g} GB can be used. {remedy}"
        )
