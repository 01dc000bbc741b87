"""Use the unused qubits of a device for parallel measurement bases and for copies."""

from collections.abc import Sequence
from dataclasses import replace

from qrp_hw.compiler.compile import build_fit_counter
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.exceptions import InputError
from qrp_hw.programs.measurement_layout import Bases, MeasurementLayout, build_measurement_layout
from qrp_hw.programs.observables import Observables
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.utils.option_names import format_option

type _StepBases = list[tuple[int, Bases]]  # the reservoir index and the bases of each step


def replicate_steps(
    observable_sets: Sequence[Observables],
    inputs: Inputs,
    device: Calibration,
    placement: Placement,
) -> tuple[MeasurementLayout, Placement]:
    """Decide how many instances ("steps") of each reservoir run in parallel on `device`.

    With `placement.spread`, additional instances measure different bases, so that the fewest
    sequential circuits are needed. `placement.copies` repeats all instances, to share the shots. A
    feature is measured on the same qubits in every row.

    Args:
        observable_sets: Each reservoir with its observables and measurement bases.
        inputs: The inputs. The preparation of quantum inputs can require additional couplers.
        device: The calibration of the device.
        placement: The user's options.

    Returns:
        The bases and features of each instance, and `placement`. If that lists qubits for each
        reservoir, None is appended for each additional instance.

    Raises:
        InputError: There are more instances than the device has qubits.
    """
    steps = [(index, observables.bases) for index, observables in enumerate(observable_sets)]
    max_basis_count = max(len(bases) for _, bases in steps)
    pins = None if placement.qubits is None else list(placement.qubits)
    if placement.copies == 1 and (max_basis_count == 1 or not placement.spread):
        return build_measurement_layout(observable_sets, steps), placement
    reservoirs = [observables.reservoir for observables in observable_sets]
    count_fitting_reservoirs = build_fit_counter(reservoirs, inputs, device, placement)

    def can_fit_on_device(candidate_steps: _StepBases) -> bool:
        """Return whether greedy layout finds qubits for each `(reservoir index, bases)` item."""
        candidates = [reservoirs[index] for index, _ in candidate_steps]
        if sum(reservoir.n_qubits for reservoir in candidates) > len(device.usable):
            return False
        return count_fitting_reservoirs(candidates, greedy_only=True) == len(candidates)

    copies = 1 if placement.copies == "fill" else placement.copies
    if placement.spread:
        for pass_count in range(1, max_basis_count):
            split_steps = _split_bases(steps, pass_count)
            if pins is None:
                is_accepted = can_fit_on_device(split_steps * copies)
            else:
                # One pin per step, as in `Program.placement`, determines how the bases are split.
                is_accepted = len(split_steps) * copies == len(pins)
            if is_accepted:
                steps = split_steps
                break
    if placement.copies == "fill":
        while can_fit_on_device(steps * (copies + 1)):
            copies += 1
    step_count = len(steps) * copies
    if pins is not None and len(pins) == len(observable_sets):
        placement = replace(placement, qubits=pins + [None] * (step_count - len(pins)))
    if step_count > len(device.qubits):
        raise InputError(
            f"{copies} copies do not fit on {device.name!r}. Use {format_option('copies', 'fill')}."
        )
    return build_measurement_layout(observable_sets, steps, copies), placement


def _split_bases(steps: _StepBases, pass_count: int) -> _StepBases:
    """Split each `(reservoir index, bases)` in `steps` into items of up to `pass_count` bases.

    The items run on separate qubits, so `pass_count` sequential circuits measure all bases. The
    first parts of all reservoirs come first, then the second parts, and so on.
    """
    max_basis_count = max(len(bases) for _, bases in steps)
    return [
        (reservoir_index, bases[first : first + pass_count])
        for first in range(0, max_basis_count, pass_count)
        for reservoir_index, bases in steps
        if first < len(bases)
    ]
