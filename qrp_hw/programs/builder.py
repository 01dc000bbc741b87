"""Build a program from a request: compile its steps, and choose its chunks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qrp_hw.compiler.ablations import HIDDEN_READOUT_CONTROLS, apply_control, prepare_reservoir
from qrp_hw.compiler.aer_noise_model import require_noise
from qrp_hw.compiler.axis_dephasing import StepAxes
from qrp_hw.compiler.compile import build_fit_counter, compile_steps
from qrp_hw.compiler.crosstalk import add_static_crosstalk
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.device_lookup import DeviceLike, resolve_calibration
from qrp_hw.devices.job_limits import FirstReleaseLimits, Limits
from qrp_hw.devices.noise_spec import NO_NOISE, NoiseSpec
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.programs.dephasing_axes import choose_dephasing_axes
from qrp_hw.programs.job_sizes import compute_max_rows
from qrp_hw.programs.measurement_layout import MeasurementLayout, build_measurement_layout
from qrp_hw.programs.mode_checks import require_forgetting, restrict_feedback_placement
from qrp_hw.programs.observable_text import ObservablesLike
from qrp_hw.programs.observables import Observables
from qrp_hw.programs.overlaps import find_overlap
from qrp_hw.programs.program import Program
from qrp_hw.programs.protocols import (
    build_replay_chunks,
    build_stream_chunks,
    choose_max_chunk_length,
    list_short_overlaps,
)
from qrp_hw.programs.readout_checks import check_readout_correctable
from qrp_hw.programs.rep_delay import validate_rep_delay
from qrp_hw.programs.replication import replicate_steps
from qrp_hw.programs.request import MAX_SHOTS, Request, RunOptions, parse_request
from qrp_hw.programs.shot_counts import compute_shot_divisor, divide_shots
from qrp_hw.programs.step_cache import VariantSteps, load_or_compile_steps
from qrp_hw.reservoirs.inputs import Inputs, InputsLike, parse_inputs
from qrp_hw.reservoirs.reservoir import Reservoir, to_reservoir_tuple
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.paulis import PAULI_LABELS
from qrp_hw.utils.validation import validate_integer

_DEFAULT_LIMITS = Limits()


def compile_request(
    request: Request,
    noise: NoiseSpec,
    placement: Placement | None = None,
    limits: Limits | None = None,
    rep_delay: float | None = None,
) -> Program:
    """Compile the validated `request` to a `Program` that a backend can execute.

    The result is deterministic, so equal arguments give every backend the same program.

    Args:
        request: The reservoirs, inputs, observables, shots and mitigation of the run.
        noise: The device calibration, Aer noise model or added channels to compile for.
        placement: The options for choosing physical qubits, which require a device.
        limits: The limits of one job. None means the defaults.
        rep_delay: The seconds between two shots. None means the device's default.

    Raises:
        InputError: The request cannot be compiled with `noise`, `placement` and `rep_delay`.
    """
    rep_delay = validate_rep_delay(rep_delay, noise.device)
    observable_sets = request.observable_sets
    if noise.device is not None:
        request = replace(request, inputs=request.inputs.as_circuits())
        placement = placement or Placement()
        if request.has_feedback:
            placement = restrict_feedback_placement(placement)
        if request.shadows:  # bases that are pooled must be measured on the same qubits
            placement = replace(placement, spread=False)
        layout, placement = replicate_steps(
            observable_sets, request.inputs, noise.device, placement
        )
    else:
        step_bases = [(index, item.bases) for index, item in enumerate(observable_sets)]
        layout = build_measurement_layout(observable_sets, step_bases)
    layout = replace(layout, shadows=request.shadows)
    program = assemble_program(request, layout, noise, placement, limits or _DEFAULT_LIMITS)
    return choose_chunks(request, replace(program, rep_delay=rep_delay))


def assemble_program(
    request: Request,
    layout: MeasurementLayout,
    noise: NoiseSpec,
    placement: Placement | None,
    limits: Limits,
    dephasing_axes: Sequence[StepAxes] = (),
) -> Program:
    """Compile the time step of each reservoir in each mitigation variant, into a `Program`.

    The program has no chunks (input row ranges of its circuits) until `choose_chunks` adds them.

    Args:
        request: Provides the inputs, shots, mitigation and control.
        layout: The reservoirs to compile, including copies, and the bases that each measures.
        noise: The device calibration, Aer noise model or added channels to compile for.
        placement: The options for choosing physical qubits, or None without a device.
        limits: The limits of one job, which the program stores.
        dephasing_axes: The axes of each step for the control "best_basis". If it is empty, they
            are chosen.

    Raises:
        InputError: Compilation fails, no error of an Aer noise model applies, or a requested
            readout correction is impossible.
    """
    device = noise.device
    inputs = request.inputs.as_circuits() if device else request.inputs
    mitigation = request.mitigation
    variants = mitigation.variants
    reservoirs = [observables.reservoir for observables in layout.observables]
    if request.control in HIDDEN_READOUT_CONTROLS:
        variants = tuple(variant._replace(decoupled=False) for variant in variants)
    prepared_reservoirs = {item: prepare_reservoir(item, request.control) for item in {*reservoirs}}
    reservoirs = [prepared_reservoirs[reservoir] for reservoir in reservoirs]
    pause = placement.pause if device and placement else 0.0
    control = request.control
    if control == "best_basis" and not dephasing_axes:
        axes = [choose_dephasing_axes(item, request.inputs) for item in request.observable_sets]
        dephasing_axes = [axes[index] for index in layout.reservoir_indices]
    main_variant_count = mitigation.calibration_variant_indices.start

    def compile_all_steps() -> VariantSteps:
        """Return the steps of every variant, with the control and the static crosstalk."""
        steps = compile_steps(reservoirs, inputs, noise, placement, variants, pause=pause)
        if noise.has_noise_model:
            require_noise(steps[0], [_list_measured_paulis(item) for item in layout.observables])
        for index in range(main_variant_count):
            if control:
                steps[index] = apply_control(steps[index], control, device, dephasing_axes)
            if device:
                steps[index] = add_static_crosstalk(steps[index], device)
        return steps

    if device and inputs.is_classical and not noise.added and not dephasing_axes:
        options = [variants, main_variant_count, control]
        steps = load_or_compile_steps(reservoirs, device, placement, options, compile_all_steps)
    else:
        steps = compile_all_steps()
    if mitigation.readout:
        check_readout_correctable(steps[0], layout.observables)
    shot_divisor = compute_shot_divisor(layout.copies, layout.shadows, mitigation)
    return Program(
        layout=layout,
        steps=tuple(steps[0]),
        variant_steps=tuple(map(tuple, steps[1:])),
        mitigation=mitigation,
        inputs=inputs,
        chunks=np.empty((0, 3), np.int64),
        shots_per_circuit=divide_shots(request.shots, shot_divisor) or None,
        protocol=request.protocol,
        overlap=None,
        device=device,
        added_noise=noise.added,
        control=request.control,
        limits=limits,
        pause=pause,
        dephasing_axes=tuple(dephasing_axes),
    )


def build_control_program(
    request: Request, main_program: Program, control: str, noise: NoiseSpec = NO_NOISE
) -> Program:
    """Return an ablated version of `main_program` on the same qubits, for comparison with it.

    `control` names the ablation, such as "no_memory". `request` is the request that `main_program`
    was compiled from. `noise` supplies the Aer noise model, if `main_program` has one.
    """
    request = replace(request, control=control)
    placement = None
    if main_program.device:
        placement = main_program.placement
        noise = NoiseSpec(main_program.device)
    noise = replace(noise, added=main_program.added_noise)
    program = assemble_program(request, main_program.layout, noise, placement, main_program.limits)
    return choose_chunks(request, replace(program, rep_delay=main_program.rep_delay))


def choose_chunks(request: Request, program: Program, first_output_row: int = 0) -> Program:
    """Return `program` with its input rows divided into chunks, one per circuit execution.

    It also sets the protocol and the overlap, the warm-up rows that a chunk replays. The "auto"
    protocol of `request` selects "stream", which is cheapest, unless an observable acts on a hidden
    qubit or a reservoir has several virtual nodes. Then it selects the shortest window that the
    washout allows, or "restart".

    `first_output_row` is the number of rows of each series that are already recorded, for a run
    that is extended. The chunks output only later rows, from the inputs' `first_output_step` on.
    """
    inputs = request.inputs
    first_output_row = max(first_output_row, inputs.first_output_step)
    protocol = request.protocol
    window = request.window
    # Without a device, splitting saves nothing. The washout is not probed for quantum inputs.
    shots = request.shots if program.device and inputs.is_classical else None
    if protocol == "auto" and any(item.needs_replay for item in request.observable_sets):
        window = _find_window(program, inputs, shots, first_output_row) if shots else None
        protocol = "window" if window else "restart"
    if request.protocol == "window" and request.control is None:
        require_forgetting(program.steps)
    if protocol in ("window", "restart"):
        chunks = build_replay_chunks(inputs, window, first_output_row)
        overlap = None if window is None else window - 1
    else:
        protocol = "stream"
        chunks, overlap = _choose_stream_chunks(program, inputs, shots, first_output_row)
    return replace(program, protocol=protocol, chunks=chunks, overlap=overlap)


def _find_window(program: Program, inputs: Inputs, shots: int, first_output_row: int) -> int | None:
    """Return how many recent input rows a circuit must replay to reproduce the full history.

    Omitting the older rows changes each feature of `program` by much less than the shot noise of
    `shots` shots, for the rows from `first_output_row` on. The result is None if no such window is
    shorter than the series.
    """

    def build_window_chunks(overlap: int) -> Chunks:
        """Return chunks with `overlap` warm-up rows and one output row each."""
        return build_replay_chunks(inputs, overlap + 1, first_output_row)

    overlap = find_overlap(program, shots, build_window_chunks)
    if overlap is None or overlap + 1 >= inputs.steps:
        return None
    return overlap + 1


def _choose_stream_chunks(
    program: Program, inputs: Inputs, shots: int | None, first_output_row: int
) -> tuple[Chunks, int | None]:
    """Return the row ranges of circuits that measure at every step, and their warm-up row count.

    A series is split if its circuit exceeds one of `program.limits`, or if `first_output_row`
    rows are already recorded. This requires a warm-up that makes the truncation error negligible at
    `shots` shots. If `shots` is None, no series is split. Without a split, the count is None.
    """
    chunks = build_stream_chunks(inputs, inputs.steps, inputs.steps, first_output_row)
    overlap = None
    if shots:
        max_rows = compute_max_rows(program)

        def build_overlapping_chunks(overlap_rows: int) -> Chunks:
            """Return stream chunks with at least `overlap_rows` warm-up rows after each split."""
            max_length = choose_max_chunk_length(max_rows, overlap_rows)
            if isinstance(program.limits, FirstReleaseLimits):
                max_length = max(max_length, program.limits.MIN_CHUNK_OVERLAPS * overlap_rows)
            return build_stream_chunks(inputs, max_length, overlap_rows, first_output_row)

        if first_output_row or max_rows < inputs.steps:
            short_overlaps = list_short_overlaps(max_rows)
            overlap = find_overlap(program, shots, build_overlapping_chunks, short_overlaps)
        if overlap is not None:
            chunks = build_overlapping_chunks(overlap)
    is_split = (chunks[:, 0] % inputs.steps).any()
    return chunks, overlap if is_split else None


def _list_measured_paulis(observables: Observables) -> list[tuple[int, str]]:
    """Return each distinct non-identity `(qubit, Pauli label)` factor of `observables`."""
    pairs = []
    for qubit, codes in enumerate(observables.pauli_codes.T.tolist()):
        pairs += [(qubit, PAULI_LABELS[code]) for code in set(codes) - {0}]
    return pairs


def build_program(
    reservoir: Reservoir | Sequence[Reservoir],
    inputs: InputsLike,
    observables: ObservablesLike = None,
    *,
    device: DeviceLike,
    shots: int,
    protocol: str = "auto",
    window: int | None = None,
    mitigation: MitigationLike = (),
    placement: Placement | None = None,
    limits: Limits | None = None,
    rep_delay: float | None = None,
    control: str | None = None,
    shadows: int | None = None,
) -> Program:
    """Compile a run for a device, without running it.

    `run` documents the arguments that it has in common with this function in more detail.

    Args:
        reservoir: One reservoir, or several that run in parallel.
        inputs: The input series, in any form that `run` accepts.
        observables: Pauli labels, with qubit 0 rightmost. None means every product of Z on one to
            four accessible qubits.
        device: A `Calibration`, a snapshot's name or file, or a `BackendV2`.
        shots: The number of shots for each input row.
        protocol: "auto", "stream", "restart" or "window".
        window: The number of inputs that the "window" protocol replays.
        mitigation: The mitigation methods.
        placement: Pinned qubits, a gap between reservoirs, copies, or a pause in each step.
        limits: The limits of one job.
        rep_delay: The seconds between two shots. None means the device's default.
        control: The name of a control, or None for the unmodified reservoir.
        shadows: The number of randomised bases, or None for grouped observables.

    Returns:
        The program, with its `pubs`, `jobs` and expected `qpu_seconds`.

    Raises:
        InputError: An argument is invalid, the device cannot run the reservoirs, or a circuit
            exceeds `limits`.

    Examples:
        >>> from qrp_hw import brickwall
        >>> program = build_program(brickwall(2, 2), [0.1] * 500, device="fez", shots=4096)
        >>> len(program.pubs), round(program.qpu_seconds)
        (1, 7)
    """
    validate_integer(format_option("shots"), shots, 1, MAX_SHOTS)
    options = RunOptions(
        shots=shots,
        shadows=shadows,
        protocol=protocol,
        window=window,
        mitigation=mitigation,
        control=control,
    )
    request = parse_request(reservoir, inputs, observables, options)
    noise = NoiseSpec(resolve_calibration(device))
    program = compile_request(request, noise, placement, limits, rep_delay)
    program.check()
    return program


def count_fitting(reservoir: Reservoir, device: DeviceLike, *, gap: int = 0) -> int:
    """Count the copies of a reservoir that fit on a device at the same time.

    Args:
        reservoir: The reservoir, whose gates determine which qubits must be coupled.
        device: A `Calibration`, a snapshot's name or file, or a `BackendV2`.
        gap: The minimum number of unused qubits between two copies.

    Returns:
        The number of copies for which the layout search finds disjoint qubits.

    Raises:
        InputError: An argument is invalid, or the device has no reset instruction.

    Examples:
        >>> from qrp_hw import brickwall
        >>> count_fitting(brickwall(3, 3), "fez")
        21
    """
    (reservoir,) = to_reservoir_tuple([reservoir])
    calibration = resolve_calibration(device)
    count_fitting_reservoirs = build_fit_counter(
        [reservoir], parse_inputs([0.0]), calibration, Placement(gap=gap)
    )
    max_copies = len(calibration.usable) // reservoir.n_qubits
    return count_fitting_reservoirs([reservoir] * max_copies, greedy_only=False)
