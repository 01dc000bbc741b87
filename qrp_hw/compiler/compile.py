"""Compile reservoirs to steps: ideal, under an Aer noise model, or for a device."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import groupby

from qrp_hw.compiler.aer_noise_model import AerNoiseModelCompiler
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.kept_outcomes import count_resets, remove_reset
from qrp_hw.compiler.layout import Placement, choose_layouts, choose_partial_layouts
from qrp_hw.compiler.layout_scoring import DeviceErrorMap, InteractionGraph, build_interaction_graph
from qrp_hw.compiler.noise_insertion import insert_noise_markers, replace_noise_markers
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.step_scheduling import MappedReservoir, fold_and_schedule, move_to_qubit
from qrp_hw.compiler.translation import (
    convert_to_elementary,
    decompose_to_two_qubit,
    route_on_line,
)
from qrp_hw.compiler.translation_cache import get_native_gates
from qrp_hw.compiler.twirling_and_folding import Variant
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_channels import Dephasing
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.channel_dilation import dilate_channels
from qrp_hw.reservoirs.dynamic_operations import (
    Conditional,
    flatten_conditionals,
    rewrite_unitary_runs,
)
from qrp_hw.reservoirs.gates import Gate, list_gates
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.reservoirs.node_markers import rewrite_segments
from qrp_hw.reservoirs.reservoir import Reservoir


def compile_single_step(reservoir: Reservoir, inputs: Inputs, noise: NoiseSpec) -> Step:
    """Compile one time step of one `reservoir` under `noise`, without error mitigation.

    The user's extra channels, `noise.added`, are inserted after the encoding, each layer or the
    whole step, as each specifies. `inputs` determines whether the step contains the classical
    encoding gates or prepares quantum input states.
    """
    ((step,),) = compile_steps([reservoir], inputs, noise, None, [Variant()])
    return step


def compile_steps(
    reservoirs: Sequence[Reservoir],
    inputs: Inputs,
    noise: NoiseSpec,
    placement: Placement | None,
    variants: Sequence[Variant],
    pause: float = 0.0,
) -> list[list[Step]]:
    """Compile one time step of each reservoir for each mitigation variant.

    On a device, the reservoirs get disjoint qubits and equal timing. All variants of a reservoir
    use the same qubits.

    Args:
        reservoirs: The reservoirs, which run in parallel.
        inputs: Determines whether a step has encoding gates or prepares quantum input states.
        noise: A device calibration, an Aer noise model or neither, and any added channels.
        placement: The options for choosing physical qubits. It must be None without a device.
        variants: The twirling, folding and decoupling settings of each version of the step.
        pause: On a device, the seconds for which every qubit additionally waits in each step.

    Returns:
        The steps, indexed as `steps[variant][reservoir]`.

    Raises:
        InputError: The reservoirs cannot be compiled for `noise`, `placement` has no device, or
            added channels are the only noise and are combined with mitigation.
    """
    if any(variant.scale > 1 for variant in variants):
        _require_foldable(reservoirs)
    if noise.added:
        return _compile_with_channels(reservoirs, inputs, noise, placement, variants, pause)
    if noise.device is not None:
        placement = placement or Placement()
        return _compile_for_device(reservoirs, inputs, noise.device, placement, variants, pause)
    if placement is not None:
        raise InputError("A placement needs a device. Pass a Calibration to the backend.")
    compile_step: Callable[[Reservoir, Inputs, Variant], Step] = _compile_ideal_step
    if noise.model is not None:
        compiler = AerNoiseModelCompiler(noise.model, allow_uncoupled=noise.allow_uncoupled)
        compile_step = compiler.compile_step

    def compile_variant(reservoir: Reservoir, variant: Variant) -> Step:
        """Return the step of `reservoir` in `variant`, without a reset if it has none."""
        step = compile_step(reservoir, inputs, variant)
        return step if count_resets(reservoir, variant) else remove_reset(step)

    return [[compile_variant(item, variant) for item in reservoirs] for variant in variants]


def _compile_with_channels(
    reservoirs: Sequence[Reservoir],
    inputs: Inputs,
    noise: NoiseSpec,
    placement: Placement | None,
    variants: Sequence[Variant],
    pause: float,
) -> list[list[Step]]:
    """Return the result of `compile_steps` for a `noise` that has added channels."""
    base_noise = replace(noise, added=())
    if base_noise.is_ideal and list(variants) != [Variant()]:
        raise InputError(
            "Gate-level mitigation has no effect on added noise channels, which do not depend on "
            "the gates. Omit mitigation, or simulate a device."
        )
    marked = {
        reservoir: insert_noise_markers(
            reservoir, noise.added, include_encoding=inputs.is_classical
        )
        for reservoir in dict.fromkeys(reservoirs)
    }
    marked_reservoirs = [marked[reservoir] for reservoir in reservoirs]
    steps = compile_steps(marked_reservoirs, inputs, base_noise, placement, variants, pause)
    if noise.device is not None:  # the reservoir of a device's step includes its damping ancillas
        reservoirs = [_dilate_for_device(reservoir, noise.device) for reservoir in reservoirs]
    return [
        [
            replace_noise_markers(step, reservoir, noise.added)
            for step, reservoir in zip(variant_steps, reservoirs, strict=True)
        ]
        for variant_steps in steps
    ]


def build_fit_counter(
    reservoirs: Sequence[Reservoir], inputs: Inputs, device: Calibration, placement: Placement
) -> Callable[..., int]:
    """Return a function that counts how many reservoirs fit on disjoint qubits of `device`.

    The function takes `(candidates, *, greedy_only)`. `candidates` may contain any of `reservoirs`,
    with repetition; each is routed only once. Quantum `inputs` can require additional couplers.
    `placement` provides the gap between reservoirs and any user-specified physical qubits.
    """
    error_map = _build_error_map(device)
    graphs = {
        reservoir: _route_reservoir(_dilate_for_device(reservoir, device), inputs, error_map)[1]
        for reservoir in {*reservoirs}
    }

    def count_fitting_reservoirs(candidates: Sequence[Reservoir], *, greedy_only: bool) -> int:
        """Return how many of `candidates` get disjoint physical qubits on the device.

        Item k of `placement.qubits`, if any, fixes the qubits of candidate k. If `greedy_only` is
        True, the slower integer programming search is skipped.
        """
        pins = placement.qubits
        if pins:
            padding = [None] * len(candidates)
            pins = [*pins, *padding][: len(candidates)]
        layouts = choose_partial_layouts(
            [graphs[reservoir] for reservoir in candidates],
            error_map,
            replace(placement, qubits=pins),
            greedy_only=greedy_only,
        )
        return len(layouts)

    return count_fitting_reservoirs


def _require_foldable(reservoirs: Sequence[Reservoir]) -> None:
    """Raise `InputError` if a step of `reservoirs` has a conditional, which has no inverse."""
    for reservoir in {*reservoirs}:
        if any(isinstance(gate.operation, Conditional) for gate in reservoir.list_gates()):
            raise InputError(
                "Zero-noise extrapolation cannot amplify the errors of an if_test, which come from "
                'its measurement and its latency. Remove "zne" from the mitigation methods.'
            )


def _dilate_for_device(reservoir: Reservoir, device: Calibration) -> Reservoir:
    """Return `reservoir` with ancillas instead of its damping channels.

    Raises:
        InputError: The step has an operation that only a simulator without a device can run.
    """
    dilated = dilate_channels(reservoir, f"The device {device.name!r}")
    for gate in dilated.list_gates():
        is_conditional = isinstance(gate.operation, Conditional)
        if is_conditional and any(part.is_dynamic for part in flatten_conditionals([gate])):
            raise InputError(
                f"The device {device.name!r} cannot reset a qubit inside an if_test. Move the "
                "reset out of it, or simulate the reservoir without a device."
            )
    return dilated


@lru_cache(maxsize=8)
def _build_error_map(device: Calibration) -> DeviceErrorMap:
    """Return the gate, readout and relaxation errors of `device` as arrays for scoring layouts.

    The result is cached. `InputError` is raised if `device` has no reset instruction.
    """
    if not device.has_reset:
        raise InputError(
            f"The device {device.name!r} has no reset instruction, and a reservoir resets its "
            "accessible qubits at every step. Choose a device with reset, such as 'fez'."
        )
    return DeviceErrorMap(device)


def _compile_ideal_step(reservoir: Reservoir, inputs: Inputs, variant: Variant) -> Step:
    """Return one noiseless time step of `reservoir`, as standard gates and unitary matrices.

    The encoding gates are included if `inputs` are classical. The twirling or readout calibration
    of `variant` is applied. Its folding and decoupling are omitted, since they only affect noise.
    """
    basis_rotations = {
        (qubit, label): tuple(move_to_qubit(gates, qubit))
        for label, gates in variant.build_basis_rotations().items()
        for qubit in range(reservoir.n_qubits)
    }
    gates = convert_to_elementary(reservoir.list_gates(include_encoding=inputs.is_classical))
    body = variant.rewrite_body(gates, reservoir.accessible)
    preparations = (None,) * len(inputs.circuits)
    return Step(reservoir, tuple(body), basis_rotations, preparations=preparations)


def _compile_for_device(
    reservoirs: Sequence[Reservoir],
    inputs: Inputs,
    device: Calibration,
    placement: Placement,
    variants: Sequence[Variant],
    pause: float,
) -> list[list[Step]]:
    """Transpile and schedule one time step of `reservoirs` on disjoint qubits of `device`.

    `placement` constrains the physical qubits, which are the same in all mitigation `variants`.
    The result is indexed as `steps[variant][reservoir]`, and contains the device's noise channels.
    Each step is extended by `pause` seconds.
    `InputError` is raised if the reservoirs do not fit or the device lacks an instruction.
    """
    error_map = _build_error_map(device)
    device = error_map.device  # an equal calibration, whose tables are already computed
    dilations = {reservoir: _dilate_for_device(reservoir, device) for reservoir in {*reservoirs}}
    routed_gates = {}
    graphs = {}
    for reservoir, dilated in dilations.items():
        routed_gates[reservoir], graphs[reservoir] = _route_reservoir(dilated, inputs, error_map)
    layouts = choose_layouts([graphs[reservoir] for reservoir in reservoirs], error_map, placement)
    mapped_reservoirs = []
    for reservoir, layout in zip(reservoirs, layouts, strict=True):
        translate = partial(get_native_gates, device=device, physical=layout)
        routed_body, *routed_preparations = routed_gates[reservoir]
        body = rewrite_unitary_runs(routed_body, translate)
        preparations = [_rewrite_unitary_parts(gates, translate) for gates in routed_preparations]
        dilated = dilations[reservoir]
        ancillas = tuple(range(reservoir.n_qubits, dilated.n_qubits))
        scheduler = Scheduler(device, layout)
        mapped_reservoirs.append(MappedReservoir(dilated, scheduler, body, preparations, ancillas))

    @cache
    def rewrite_bodies(variant: Variant) -> list[MappedReservoir]:
        """Return each reservoir's native gates after the twirling or calibration of `variant`."""
        return [_rewrite_native_body(mapped, variant) for mapped in mapped_reservoirs]

    # Variants that differ only in their scale use the same cached bodies.
    return [
        fold_and_schedule(rewrite_bodies(variant._replace(scale=1)), inputs, variant, pause)
        for variant in variants
    ]


def _rewrite_native_body(mapped: MappedReservoir, variant: Variant) -> MappedReservoir:
    """Return `mapped` with its gates replaced as `variant` requires, in the device's gate set.

    A twirled variant adds Paulis around two-qubit gates. A readout calibration variant replaces the
    gates by the preparation of |0> or |1>. Any other variant returns `mapped` itself.
    """
    body = variant.rewrite_body(mapped.body, mapped.reservoir.accessible)
    if body is mapped.body:
        return mapped
    scheduler = mapped.scheduler
    translate = partial(get_native_gates, device=scheduler.device, physical=scheduler.physical)
    return mapped._replace(body=rewrite_unitary_runs(body, translate))


def _route_reservoir(
    reservoir: Reservoir, inputs: Inputs, error_map: DeviceErrorMap
) -> tuple[list[list[Gate]], InteractionGraph]:
    """Decompose `reservoir` to one- and two-qubit gates, adding swaps if the device needs them.

    Swaps route the gates on a line of qubits. They are added only if the interaction graph cannot
    be embedded in the working couplers of `error_map`.

    Returns:
        A list of gate lists: the time step, followed by each distinct state preparation circuit in
        `inputs`. Also the interaction graph of all of them.
    """
    circuits = inputs.get_distinct_circuits().values()
    step_gates = reservoir.list_gates(include_encoding=inputs.is_classical)
    body = rewrite_unitary_runs(step_gates, decompose_to_two_qubit)
    preparations = [
        _rewrite_unitary_parts(list_gates(circuit, reservoir.accessible), decompose_to_two_qubit)
        for circuit in circuits
    ]
    graph = build_interaction_graph(reservoir, [body, *preparations])
    layouts, _ = error_map.find_layouts(graph)
    if len(layouts) == 0:
        _refuse_routed_lattice(reservoir, graph, error_map.device)
        line = graph.list_qubits_depth_first()
        if circuits:  # the swaps of an input must stay among the accessible qubits
            line.sort(key=lambda qubit: qubit not in reservoir.accessible)
        route_preparation = partial(route_on_line, line=line[: len(reservoir.accessible)])
        route = partial(route_on_line, line=line)
        body = rewrite_unitary_runs(body, partial(rewrite_segments, rewrite=route))
        preparations = [_rewrite_unitary_parts(gates, route_preparation) for gates in preparations]
        graph = build_interaction_graph(reservoir, [body, *preparations])
    return [body, *preparations], graph


def _refuse_routed_lattice(
    reservoir: Reservoir, graph: InteractionGraph, device: Calibration
) -> None:
    """Raise `InputError` if `reservoir`, whose `graph` does not fit `device`, is a lattice.

    Swaps would make it a deep circuit.
    """
    layout = reservoir.physical_qubits
    if layout is None or len(layout) != len(graph):
        return
    pairs = [tuple(sorted((layout[first], layout[second]))) for (first, second), _ in graph.edges]
    missing_pairs = [pair for pair in pairs if pair not in device.couplers]
    raise InputError(
        f"This lattice of {len(layout)} qubits does not fit {device.name!r} "
        f"({device.format_date()}), which lacks {len(missing_pairs)} of its couplers, such as "
        f"{missing_pairs[:3]}. Build it for this calibration with build_lattice, or use a smaller "
        "n_qubits."
    )


def _rewrite_unitary_parts(
    gates: list[Gate], rewrite: Callable[[list[Gate]], Iterable[Gate]]
) -> list[Gate]:
    """Return `gates` with `rewrite` applied to each sequence of gates between measurements.

    The measurements, which prepare a mixed state, become `Dephasing` channels.
    """
    rewritten_gates: list[Gate] = []
    measurement_names = ("measure", Dephasing.name)
    for is_measurement, group in groupby(gates, lambda gate: gate.name in measurement_names):
        if is_measurement:
            rewritten_gates += [Gate(Dephasing(), gate.qubits) for gate in group]
        else:
            rewritten_gates += rewrite(list(group))
    return rewritten_gates
