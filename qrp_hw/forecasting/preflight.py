"""Refuse, before any job is sent, a hardware forecast whose shots could not be scored."""

from collections.abc import Sequence
from dataclasses import replace

from qrp_hw.backends.simulator import Simulator
from qrp_hw.exceptions import TooLargeError
from qrp_hw.execution.run import require_feature_memory
from qrp_hw.forecasting.closed_loop_evaluation import require_closed_loop_simulation
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.learning.input_range import refuse_mostly_withheld
from qrp_hw.programs.builder import build_control_program
from qrp_hw.programs.program import Program
from qrp_hw.simulation.engine import Engine
from qrp_hw.statistics.shot_noise import ShotNoise
from qrp_hw.utils.option_names import format_option


def require_scorable(experiment: Experiment, controls: Sequence[str], program: Program) -> None:
    """Check, before any job is sent, that the shots of `program` could be turned into a forecast.

    `controls` names the controls that run on the same backend, and so are not simulated.

    Raises:
        InputError: Most test predictions depend on inputs outside the training range, the features
            exceed the memory, the eigentask filter needs observables that are not measured, or the
            "no_memory" control or a closed loop is too large to simulate.
    """
    # The readout chooses its lags after the run. Rows that the lowest lag count withholds are
    # withheld for every choice.
    problem = experiment.problem
    is_withheld = problem.find_withheld(min(experiment.lag_grid.full))
    refuse_mostly_withheld(is_withheld[problem.split.test], "test predictions")
    require_feature_memory(experiment.request)
    if experiment.options.eigentasks:
        ShotNoise(program.layout)  # refuses observables whose products are not measured
    if experiment.options.closed_loop:
        require_closed_loop_simulation(program, experiment.options.shots)
    if "no_memory" not in controls:
        _require_simulable_control(experiment, program)


def _require_simulable_control(experiment: Experiment, program: Program) -> None:
    """Raise `TooLargeError` if the "no_memory" control of `program` cannot be simulated."""
    exact_request = replace(experiment.request, shots=None)  # skips the search for an overlap
    control = build_control_program(exact_request, program, "no_memory")
    shots = program.shots_per_circuit or 1
    is_streamed = control.protocol == "stream"
    tolerance = Simulator().get_tolerance(program)
    try:
        for step_index, step in enumerate(control.steps):
            engine = Engine(step, control.inputs, tolerance=tolerance)
            if not is_streamed:
                engine.plan_values(control.layout.get_measurements(step_index), control.chunks)
            for basis_index in range(control.layout.n_bases):
                basis = control.layout.get_basis(step_index, basis_index)
                pauli_codes = control.layout.get_estimated_pauli_codes(step_index, basis_index)
                cluster_shots = engine.plan_cluster_shots(
                    basis, pauli_codes, control.chunks, shots, is_streamed=is_streamed
                )
                if cluster_shots is None and is_streamed:
                    engine.estimate_stream_cost(basis, shots)
    except TooLargeError as error:
        raise TooLargeError(
            'A forecast simulates its "no_memory" control, which is too large to simulate here, '
            f"so nothing was sent. {error} Or measure that control on the device, with "
            f"{format_option('controls', ['no_memory'])}."
        ) from None
