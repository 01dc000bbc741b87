"""Name an option in a message as its reader would type it: a Python argument or a CLI flag.

The CLI declares the running command's flags with `use_flags`, and `format_option` returns finished
text. A message is therefore an ordinary string that can be wrapped, logged, pickled or stored, and
nothing parses it afterwards.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ACTIVE_FLAGS: ContextVar[frozenset[str]] = ContextVar("active_flags", default=frozenset())
_UNQUOTED_VALUE = re.compile(r"[\w+-][\w.,+-]*")


def get_active_flags() -> frozenset[str]:
    """Return the flags of the running command, or an empty set for a Python caller."""
    return _ACTIVE_FLAGS.get()


@contextmanager
def use_flags(flags: Iterable[str]) -> Iterator[None]:
    """Make `format_option` name `flags`, such as "--max-seconds", within the `with` block."""
    token = _ACTIVE_FLAGS.set(frozenset(flags))
    try:
        yield
    finally:
        _ACTIVE_FLAGS.reset(token)


def format_option(name: str, value: object = None, *, cli_name: str | None = None) -> str:
    """Return an option as a flag if the running command has it, else as a Python argument.

    Call it where the message is built. A call at import time would fix one spelling.

    Args:
        name: The name of the Python argument.
        value: The value to show with the name, if any: a scalar or a list of strings.
        cli_name: The name of the command's option, if it differs from `name`.

    Examples:
        >>> format_option("missing", "none")
        'missing="none"'
        >>> with use_flags(["--missing", "--fill"]):
        ...     format_option("missing", "none"), format_option("fill", True), format_option("lags")
        ('--missing none', '--fill', 'lags')
    """
    active_flags = get_active_flags()
    flag_name = (cli_name or name).replace("_", "-")
    flag = f"--{flag_name}"
    negated_flag = f"--no-{flag_name}"
    if value is False and negated_flag in active_flags:
        return negated_flag
    if flag not in active_flags:
        return name if value is None else f"{name}={_format_literal(value)}"
    if value is None or value is True:
        return flag
    if value is False:
        return f"no {flag}"
    text = ",".join(value) if isinstance(value, list) else str(value)
    return f"{flag} {text}" if _UNQUOTED_VALUE.fullmatch(text) else f"{flag} {text!r}"


def _format_literal(value: object) -> str:
    """Return `value` as Python source, with strings in double quotes as in the manual."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else str(value)
