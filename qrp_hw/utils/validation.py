"""Validation of integer and enumerated arguments."""

from collections.abc import Collection
from numbers import Integral

from qrp_hw.exceptions import InputError


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum` inclusive.

    Raises:
        InputError: `value` is out of range, a bool or not an integer. The message calls it `name`.
    """
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if minimum <= number and (maximum is None or number <= maximum):
            return number
    bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


def validate_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `InputError`, which names the parameter `name`, unless `value` is among `choices`."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
