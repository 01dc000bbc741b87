"""The Rich console for tables and progress bars. Commands that print only lines never import it."""

from typing import Any, override

from rich.console import Console
from rich.text import Text

from qrp_hw.escaping import escape_controls


class EscapingConsole(Console):
    """A Rich console that escapes control characters in every string, table cells included."""

    @override
    def render_str(self, text: str, **options: Any) -> Text:
        """Return `text` as Rich text, with its control characters escaped."""
        return super().render_str(escape_controls(text), **options)
