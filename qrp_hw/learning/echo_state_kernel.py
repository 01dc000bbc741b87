"""The time loop of echo state networks that differ only in their scalings and leak rates."""

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import inline, kernel

_TANH_SATURATION = 20.0  # beyond it, tanh is 1 in double precision
_TANH_DOUBLING_COUNT = 4


@kernel
def advance_networks(
    row_starts: IntArray,
    columns: IntArray,
    recurrent_weights: FloatArray,
    input_weights: FloatArray,
    bias: FloatArray,
    spectral_radii: tuple[float, ...],
    input_scalings: tuple[float, ...],
    leak_rates: tuple[float, ...],
    inputs: FloatArray,
    initial_states: FloatArray,
    states: tuple[FloatArray, ...],
) -> None:
    """Write the state of each network after each input to `states`.

    A state x becomes `(1 - leak_rate) * x + leak_rate * tanh(drive)`, where `drive` is
    `spectral_radius * W @ x + input_scaling * input_weights.T @ input + bias`.

    Args:
        row_starts: The `indptr` of the sparse matrix W in CSR format.
        columns: Its `indices`.
        recurrent_weights: Its `data`.
        input_weights: Shape (channels, units).
        bias: Shape (units,).
        spectral_radii: One for each network. The length of a tuple is known at compile time, so
            the sums of all networks are kept in registers.
        input_scalings: One for each network.
        leak_rates: One for each network.
        inputs: Shape (series, steps, channels).
        initial_states: The state of all networks before each series, shape (series, units).
        states: For each network, an array of shape (series, steps, units).
    """
    network_count = len(spectral_radii)
    series_count, step_count, unit_count = states[0].shape
    # The networks are the last axis, so that each entry of W is read once for all of them.
    current = np.empty((unit_count, network_count))
    recurrence = np.empty((network_count, unit_count))
    input_drive = np.empty(unit_count)
    zero_sums = spectral_radii
    for network in range(network_count):
        zero_sums = tuple_setitem(zero_sums, network, 0.0)
    for series in range(series_count):
        for unit in range(unit_count):
            for network in range(network_count):
                current[unit, network] = initial_states[series, unit]
        for step in range(step_count):
            for unit in range(unit_count):
                sums = zero_sums
                for entry in range(np.uint64(row_starts[unit]), np.uint64(row_starts[unit + 1])):
                    column = np.uint64(columns[entry])
                    for network in range(network_count):
                        term = recurrent_weights[entry] * current[column, network]
                        sums = tuple_setitem(sums, network, sums[network] + term)
                for network in range(network_count):
                    recurrence[network, unit] = spectral_radii[network] * sums[network]
            input_drive.fill(0.0)
            for channel in range(len(input_weights)):
                value = inputs[series, step, channel]
                for unit in range(unit_count):
                    input_drive[unit] += value * input_weights[channel, unit]

            for network in range(network_count):
                input_scaling = input_scalings[network]
                state = states[network][series, step]
                for unit in range(unit_count):
                    state[unit] = recurrence[network, unit] + input_scaling * input_drive[unit]
                previous = states[network][series, step - 1] if step else initial_states[series]
                _activate_units(state, bias, previous, leak_rates[network])
                for unit in range(unit_count):
                    current[unit, network] = state[unit]


@inline
def _activate_units(
    state: FloatArray, bias: FloatArray, previous: FloatArray, leak_rate: float
) -> None:
    """Replace the drive in `state`, which lacks `bias`, with the state that follows `previous`."""
    for unit in range(len(state)):
        activation = compute_tanh(state[unit] + bias[unit])
        state[unit] = (1 - leak_rate) * previous[unit] + leak_rate * activation


@inline
def compute_tanh(value: float) -> float:
    """Return tanh(`value`) to a relative error of 1e-15, in operations that can be vectorised.

    It evaluates nine terms of Lambert's continued fraction at `value / 16`, and then applies
    tanh(2 y) = 2 tanh(y) / (1 + tanh(y)**2) four times.
    """
    reduced = min(max(value, -_TANH_SATURATION), _TANH_SATURATION) / 2**_TANH_DOUBLING_COUNT
    square = reduced * reduced
    numerator = 34459425 + square * (4729725 + square * (135135 + square * (990 + square)))
    numerator *= reduced
    denominator = 34459425 + square * (
        16216200 + square * (945945 + square * (13860 + square * 45))
    )
    for _ in range(_TANH_DOUBLING_COUNT):
        numerator, denominator = 2 * numerator * denominator, numerator**2 + denominator**2
    return numerator / denominator
