"""Resolve the options that select columns by name or by number."""

from collections import Counter
from collections.abc import Iterable, Sequence

from qrp_hw.datasets.readers.numbers import quote_cell
from qrp_hw.exceptions import InputError
from qrp_hw.utils.option_names import format_option

type ColumnSelection = str | int | Sequence[str | int] | None
"""One or more columns, each given by its name or by its number from 1."""

type ColumnNames = dict[int, str]
"""The name of each column by its index from 0, with "" for an unnamed column."""

_MAX_LISTED_COLUMNS = 30


def to_strings(value: str | float | Sequence[str | float] | None) -> list[str]:
    """Convert an option with no value, one value or a list of values to a list of strings."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [str(value)]
    return [str(item) for item in value]


def select_columns(names: ColumnNames, **selections: ColumnSelection) -> list[list[int]]:
    """Return a list of column indices from 0 for each keyword argument, in the same order.

    Args:
        names: The name of each column of the table, by index.
        **selections: The columns that each option lists, by name or by number from 1, as in
            `inputs=["price", 3]`. The keyword names the option in messages.

    Raises:
        InputError: A column does not exist, is ambiguous, or is selected twice.
    """
    option_by_index: dict[int, str] = {}
    indices_by_option = []
    for option_name, selection in selections.items():
        option = format_option(option_name)
        indices = []
        for text in to_strings(selection):
            indices += _resolve_columns(text, names, option)
        for index in indices:
            if index in option_by_index:
                other = option_by_index[index]
                location = f"twice in {option}" if other == option else f"in {other} and {option}"
                raise InputError(
                    f"column {format_columns([index], names)} is listed {location}. List it once."
                )
            option_by_index[index] = option
        indices_by_option.append(indices)
    return indices_by_option


def select_time_columns(
    names: ColumnNames, time_column: ColumnSelection, **other_selections: ColumnSelection
) -> list[int] | None:
    """Return the indices of the columns that the `time_column` option lists.

    Args:
        names: The name of each column of the table, by index.
        time_column: Column names or numbers from 1. If unset, the result is None. "none" gives an
            empty list, unless a column has that name.
        **other_selections: The options, such as `label`, whose columns cannot also be times.

    Raises:
        InputError: A column does not exist, or is also in one of `other_selections`.
    """
    texts = to_strings(time_column)
    if not texts:
        return None
    if texts == ["none"] and not _find_matching_columns("none", names):
        return []
    return select_columns(names, **other_selections, time_column=texts)[-1]


def format_columns(indices: Sequence[int], names: ColumnNames) -> str:
    """Return the quoted name, or else the number, of each column for a message."""
    labels = [
        quote_cell(names[index]) if names[index] else str(index + 1)
        for index in indices[:_MAX_LISTED_COLUMNS]
    ]
    text = ", ".join(labels)
    if len(indices) > _MAX_LISTED_COLUMNS:
        text += f" and {len(indices) - _MAX_LISTED_COLUMNS:,} more"
    return text


def make_unique_names(indices: Sequence[int], names: ColumnNames) -> tuple[str, ...]:
    """Return the names at `indices`, with "column N" appended to empty and duplicate ones."""
    counts = Counter(names[index] for index in indices)
    unique_names = []
    for index in indices:
        name = names[index]
        if not name or counts[name] > 1:
            name = f"{name} column {index + 1}".lstrip()
        unique_names.append(name)
    return tuple(unique_names)


def _resolve_columns(text: str, names: ColumnNames, option: str) -> list[int]:
    """Return the index of the column `text`, or else the indices of its comma-separated items.

    Each is a name in `names` or a number from 1.

    Raises:
        InputError: An item matches no column or several. The message names `option`.
    """
    items = [text]
    if not _find_matching_columns(text, names):
        split_items = [item.strip() for item in text.split(",") if item.strip()]
        if any(_find_matching_columns(item, names) for item in split_items):
            items = split_items
    indices = []
    for item in items:
        matches = _find_matching_columns(item, names)
        if len(matches) > 1:
            numbers = ", ".join(str(index + 1) for index in matches)
            raise InputError(
                f"several columns are named {quote_cell(item)}. Set {option} to the number of "
                f"one of them: {numbers}."
            )
        if not matches:
            raise InputError(
                f"there is no column {quote_cell(item)}. The columns are "
                f"{format_columns(list(names), names)}. Set {option} to one of these, or to a "
                "number counted from 1."
            )
        indices += matches
    return indices


def _find_matching_columns(text: str, names: ColumnNames) -> list[int]:
    """Return the columns that match `text` by exact name, else ignoring case, else by number."""
    key = " ".join(text.split())
    return (
        [index for index, name in names.items() if name and name == key]
        or [index for index, name in names.items() if name and name.casefold() == key.casefold()]
        or [index for index in names if str(index + 1) == key]
    )
