"""Escape the control characters in text from users' files before a terminal interprets them."""

import logging
import re

# C0 except tab and line feed, DEL, C1, bidirectional overrides and isolates, and lone surrogates.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_controls(text: str) -> str:
    r"""Replace each control character of `text` with its Python escape sequence.

    Examples:
        >>> print(escape_controls("\x1b[2Jlevel"))
        \x1b[2Jlevel
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def _escape_log_record(record: logging.LogRecord) -> bool:
    """Escape the control characters of `record` in place, and return True to keep the record."""
    record.msg = escape_controls(record.getMessage())
    record.args = ()
    return True


# `qrp_hw.exceptions` imports this module, so the filter is installed before any logging.
logging.getLogger("qrp_hw").addFilter(_escape_log_record)
