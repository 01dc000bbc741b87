"""The inputs for which a reservoir's angles are defined.

An affine angle is defined for every input. The amplitude encoding's angle, `acos(1 - 2 s)`, is
defined only for `s` in [0, 1].
"""

from collections.abc import Iterable, Sequence

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.expressions import evaluate_angle_or_nan, get_affine_coefficients
from qrp_hw.reservoirs.gates import Gate, list_gates
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import FloatArray

# How far from the centre of the unit cube, relative to a corner, an angle is tested: at both
# corners, and slightly beyond them.
_TEST_DISTANCES = np.array([-1, 1, -1.001, 1.001])


def list_input_angles(gates: Iterable[Gate]) -> list[ParameterExpression]:
    """Return the distinct angles of `gates` that depend on the input, in order of first use."""
    angles = [angle for gate in gates if gate.is_parameterized for angle in gate.operation.params]
    return list(dict.fromkeys(a for a in angles if isinstance(a, ParameterExpression)))


def find_unit_domain_diagonal(
    angle: ParameterExpression, channels: Sequence[Parameter]
) -> FloatArray | None:
    """Return the diagonal of the unit cube at whose two ends the domain of `angle` ends.

    Returns:
        For each of `channels`, 1 if `angle` increases with it, -1 if it decreases, and 0 if it
        does not depend on it. The ends are the inputs `(1 ± diagonal) / 2`. The result is None
        unless `angle` is defined at both ends, and undefined beyond both.
    """
    offsets = np.eye(len(channels)) / 4
    upper_angles = evaluate_angle_or_nan(angle, channels, 0.5 + offsets)
    lower_angles = evaluate_angle_or_nan(angle, channels, 0.5 - offsets)
    diagonal: FloatArray = np.sign(np.nan_to_num(upper_angles - lower_angles))
    test_inputs = (1 + np.outer(_TEST_DISTANCES, diagonal)) / 2
    is_defined = np.isfinite(evaluate_angle_or_nan(angle, channels, test_inputs))
    return diagonal if is_defined.tolist() == [True, True, False, False] else None


def has_unit_domain(reservoir: Reservoir) -> bool:
    """Return whether an angle of `reservoir` is defined only for inputs in [0, 1]."""
    return any(
        find_unit_domain_diagonal(angle, reservoir.channels) is not None
        for angle in _list_non_affine_angles(reservoir)
    )


def require_defined_angles(reservoir: Reservoir, values: FloatArray) -> None:
    """Raise `InputError` if an angle of `reservoir` is undefined for a row of `values`.

    `values` has shape (rows, channels), and its column k is bound to `reservoir.channels[k]`.
    """
    channels = reservoir.channels
    for angle in _list_non_affine_angles(reservoir):
        invalid_rows = np.flatnonzero(~np.isfinite(evaluate_angle_or_nan(angle, channels, values)))
        if not len(invalid_rows):
            continue
        is_unit_domain = find_unit_domain_diagonal(angle, channels) is not None
        domain = "[0, 1]" if is_unit_domain else "the range that the encoding accepts"
        raise InputError(
            f"The angle {angle} is undefined for the input {values[invalid_rows[0]].tolist()} of "
            f"row {invalid_rows[0]}, and for {len(invalid_rows):,} of the {len(values):,} rows in "
            f"all. Scale the inputs into {domain}."
        )


def _list_non_affine_angles(reservoir: Reservoir) -> list[ParameterExpression]:
    """Return the distinct angles of `reservoir` that are not affine in its input channels.

    Angles that depend on feedback are omitted, since the inputs alone do not determine them.
    """
    channels = reservoir.channels
    has_constant_step = not reservoir.step.num_parameters
    gates = list_gates(reservoir.encoding) if has_constant_step else reservoir.list_gates()
    angles = [angle for angle in list_input_angles(gates) if angle.parameters <= set(channels)]
    return [angle for angle in angles if get_affine_coefficients(angle, channels) is None]
