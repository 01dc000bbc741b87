"""Divide the options of `--help` into sections, without the slow import of Rich's help layout."""

from typing import TYPE_CHECKING, override

from typer.core import TyperCommand

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter


class SectionedHelpCommand(TyperCommand):
    """A command whose plain-text help has one section for each `rich_help_panel` of its options."""

    @override
    def format_options(self, ctx: Context, formatter: HelpFormatter) -> None:
        """Write the arguments, the options without a section, and then each named section."""
        records_by_title: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            default_title = "Arguments" if parameter.param_type_name == "argument" else "Options"
            title = getattr(parameter, "rich_help_panel", None) or default_title
            if record := parameter.get_help_record(ctx):
                records_by_title.setdefault(title, []).append(record)
        for title, records in records_by_title.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)
