"""Gap codes: numbers such as -999 that a data source writes in place of a missing value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from qrp_hw.datasets.readers.column_selection import to_strings
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, FloatArray
from qrp_hw.utils.option_names import format_option

type Missing = float | str | Sequence[float | str] | None

_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999)
_FORMAT_FILL_VALUES = (-32768, -999.25, 1e20, 9.96921e36)  # int16, LAS, CMIP and NetCDF
_COMMON_CODES = (*_NINES, *(-code for code in _NINES), -9.9, -9.99, *_FORMAT_FILL_VALUES)


@dataclass(frozen=True)
class GapCodes:
    """The parsed `missing` option.

    Attributes:
        numbers: The values that mark a gap.
        words: The non-numeric cells that mark a gap.
        reject_undeclared: False if the option includes "none", so other codes are values.
    """

    numbers: tuple[float, ...] = ()
    words: frozenset[str] = frozenset()
    reject_undeclared: bool = True

    def replace_with_nan(self, values: FloatArray) -> FloatArray:
        """Return `values` with NaN wherever they equal one of `numbers`, such as -999."""
        if not self.numbers:
            return values
        return np.where(_match_codes(values, self.numbers), np.nan, values)

    def check_columns(
        self, values: FloatArray, names: Sequence[str], remedy: str | None = None
    ) -> None:
        """Raise `InputError` if a column's extreme is a likely missing-value code, such as -999.

        Nothing is checked if `reject_undeclared` is false.

        Args:
            values: Shape (rows, columns), with the declared codes already replaced by NaN.
            names: The name of each column.
            remedy: The end of the message, with `{code}` as a placeholder for the code. By default
                it names the options of the file readers.
        """
        if not self.reject_undeclared:
            return
        for name, column in zip(names, values.T, strict=True):
            finite_values = column[np.isfinite(column)]
            code = find_gap_code(finite_values)
            if code is None:
                continue
            count = np.count_nonzero(_match_codes(finite_values, [code]))
            code_text = f"{code:g}"
            advice = remedy.format(code=code_text) if remedy else _format_file_remedy(code_text)
            raise InputError(
                f"{count:,} of the {len(finite_values):,} values of {name!r} equal {code:g}, a "
                f"common code for a gap, far from the other values. {advice}"
            )


def _format_file_remedy(code_text: str) -> str:
    """Return advice on the `missing` and `fill` options for a suspected code such as "-999"."""
    return (
        f"If it marks a gap, pass {format_option('missing', code_text)}, and "
        f"{format_option('fill', True)} for gaps among the inputs. If it is a measured value, "
        f"pass {format_option('missing', 'none')}."
    )


def parse_gap_codes(missing: Missing) -> GapCodes:
    """Parse the `missing` option: the numbers or words that stand for a missing value.

    The word "none" is not a code. It disables the check for undeclared codes such as -999.
    """
    numbers = []
    words = set()
    reject_undeclared = True
    for text in to_strings(missing):
        if text.lower() == "none":
            reject_undeclared = False
            continue
        try:
            numbers.append(float(text.replace(",", ".")))
        except ValueError:
            words.add(text)
    return GapCodes(tuple(numbers), frozenset(words), reject_undeclared)


def find_gap_code(values: FloatArray) -> float | None:
    """Return the extreme of the finite `values` that is a likely missing-value code, or None.

    It must be a common code, such as -999 or 9999, and lie well outside the other values.
    """
    if not values.size:
        return None
    extremes = np.array([values.min(), values.max()])
    is_code = _match_codes(extremes, _COMMON_CODES)
    if not is_code.any():
        return None
    other_values = values[~_match_codes(values, _COMMON_CODES)]
    if not other_values.size:
        return None
    minimum = other_values.min()
    maximum = other_values.max()
    value_range = maximum - minimum
    lowest, highest = extremes.tolist()
    # Real data reach -9.9 or 99 far more often than -99 or 999, so those need a larger margin.
    lower_margin = 0.1 * value_range if lowest <= -99 else value_range
    upper_margin = 0.1 * value_range if highest >= 999 else value_range
    if is_code[0] and lowest < 0 and (minimum >= 0 or minimum - lowest > lower_margin):
        return lowest
    if is_code[1] and highest > 0 and highest - maximum > upper_margin > 0:
        return highest
    return None


def _match_codes(values: FloatArray, codes: Iterable[float]) -> BoolArray:
    """Return where `values` equal one of `codes`, also after storage as float32."""
    matches = np.zeros(values.shape, dtype=bool)
    for code in codes:
        matches |= values == code
        matches |= values == float(np.float32(code))
    return matches
