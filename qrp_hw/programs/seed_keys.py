"""Keys that are mixed into a seed, so that different circuits get independent shots."""

from qrp_hw.compiler.ablations import CONTROLS
from qrp_hw.programs.program import Program
from qrp_hw.utils.array_types import IntArray

# Stored seeds have five keys for each variant. Later controls have keys in a range of their own.
_KEYS_PER_VARIANT = 5
_KEY_RANGE_SIZE = 2**24


def compute_variant_key(program: Program) -> int:
    """Return an integer that identifies the control and the mitigation variant of `program`.

    Simulators mix it into the seed, so that these circuits get independent shots.
    """
    control_index = (None, *CONTROLS).index(program.control)
    range_index, offset = divmod(control_index, _KEYS_PER_VARIANT)
    return _KEY_RANGE_SIZE * range_index + _KEYS_PER_VARIANT * program.variant_index + offset


def compute_row_keys(rows: IntArray, series_length: int) -> IntArray:
    """Return the random seed key `(series index << 32) + time index` for each of `rows`.

    `rows` index the concatenation of series of `series_length` rows each. Unlike those indices, the
    keys do not change when the series are extended.
    """
    series_indices, step_indices = divmod(rows, series_length)
    return (series_indices << 32) + step_indices
