"""The exception types that the package raises."""

from qrp_hw.escaping import escape_controls


class InputError(ValueError):
    """An invalid argument, file or request. The message names the cause and the remedy."""

    def __str__(self) -> str:
        """Escape control characters, which a message can contain if it quotes a file."""
        return escape_controls(super().__str__())


class RunError(InputError):
    """A run that a service or disk failure interrupted. The message says how to continue."""


class BudgetExceededError(InputError):
    """A request whose estimated QPU time exceeds `max_seconds`. Nothing was sent."""


class UnfinishedRunError(RunError):
    """A run that lacks shots. The message already includes the command that resumes it."""


class TooLargeError(InputError):
    """A computation that would exceed the available memory."""
