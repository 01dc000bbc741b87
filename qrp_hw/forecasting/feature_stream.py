"""The features of a program for inputs that arrive incrementally, as in `Model.generate`."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from qrp_hw.backends.simulation_method import SimulationMethod
from qrp_hw.estimation.mitigated_estimator import build_exact_variants, combine_variant_values
from qrp_hw.forecasting.outcome_sampler import OutcomeSampler
from qrp_hw.programs.program import Program
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.simulation.engine import Engine
from qrp_hw.utils.array_types import FloatArray, IntArray, StateBatch


class FeatureStream:
    """Simulates every reservoir and mitigation variant of a program, and retains their states.

    With `shots`, each row's features are estimated from new shots. A device must do the same when
    an input depends on earlier estimates: it replays the earlier inputs for every row.

    Args:
        program: The compiled reservoirs, with their observables and mitigation.
        example_inputs: The scaled inputs that `compute_states` runs. They are not run otherwise.
        shots: The shots for each row, or None for exact values.
        seed: The seed of the shots.
        method: Selects the simulation of crosstalk, as in `Simulator`. None is the default.
    """

    def __init__(
        self,
        program: Program,
        example_inputs: Inputs,
        shots: int | None = None,
        seed: int | None = None,
        method: SimulationMethod | None = None,
    ) -> None:
        """Start a simulation from the initial state for each reservoir and mitigation variant."""
        self._program = program
        self._inputs = example_inputs
        self._generator = np.random.default_rng(seed)
        self._shots_per_circuit = divide_shots(shots, program.shot_divisor)
        self._sampler = OutcomeSampler(program.layout) if shots else None
        if self._sampler:
            measurements = self._sampler.measurements
        else:
            step_indices = range(len(program.steps))
            measurements = [(k, program.layout.get_measurements(k)) for k in step_indices]
        method = method or SimulationMethod()
        self._expansions = []
        self._simulations = []
        for variant in build_exact_variants(program, program.mitigation):
            expansion = method.plan_crosstalk(variant).expand(measurements)
            self._expansions.append(expansion)
            steps = {step for step, _ in expansion.simulations}
            tolerance = method.get_program_tolerance(variant)
            engines = {step: Engine(step, example_inputs, method.name, tolerance) for step in steps}
            for step, item in expansion.simulations:
                self._simulations.append(engines[step].start_stateful_simulation(item))
        self._array_counts = [len(item.state_arrays) for item in self._simulations]
        self._initial_state = self.copy_state()

    def compute_features(self, inputs: Inputs) -> FloatArray:
        """Apply the scaled `inputs` to the states that the previous call left.

        Returns:
            The features after each input, with the program's error mitigation applied. Shape
            (rows, features).
        """
        return self._combine_values(item.feed_inputs(inputs) for item in self._simulations)

    def copy_state(self) -> StateBatch:
        """Return the retained state of all reservoirs, as a batch of one trajectory."""
        return [array.copy() for item in self._simulations for array in item.state_arrays]

    def compute_states(self, rows: IntArray) -> StateBatch:
        """Run the example inputs from the initial state, and return the state after each of `rows`.

        `rows` must be strictly increasing.
        """
        arrays = [array for item in self._simulations for array in item.state_arrays]
        for array, initial_array in zip(arrays, self._initial_state, strict=True):
            array[...] = initial_array
        states = []
        for values in np.split(self._inputs.values, rows + 1)[:-1]:
            for simulation in self._simulations:
                simulation.feed_inputs(ClassicalInputs((len(values),), values))
            states.append(self.copy_state())
        return [np.concatenate(arrays) for arrays in zip(*states, strict=True)]

    def advance_states(self, states: StateBatch, inputs: FloatArray) -> FloatArray:
        """Apply one input to each trajectory of `states`, in place.

        `inputs` has shape (trajectories, channels), and is clipped to [0, 1]. The result has shape
        (trajectories, features).
        """
        rows = ClassicalInputs((len(inputs),), inputs.clip(0, 1).round(9))
        arrays = iter(states)
        return self._combine_values(
            simulation.advance_states(list(islice(arrays, count)), rows)
            for simulation, count in zip(self._simulations, self._array_counts, strict=True)
        )

    def _combine_values(self, simulated_values: Iterator[FloatArray]) -> FloatArray:
        """Return the features from the exact values of each simulation, sampling any shots."""
        layout = self._program.layout
        variant_values = []
        for expansion in self._expansions:
            expanded_values = list(islice(simulated_values, len(expansion.simulations)))
            step_values = expansion.combine_values(expanded_values)
            if self._sampler:
                parities = np.hstack(step_values)
                shots = self._shots_per_circuit
                values = self._sampler.sample_values(parities, shots, self._generator)
            else:
                values = layout.combine_step_values(step_values)
            variant_values.append(layout.apply_sums(values))
        mitigation = self._program.mitigation
        return combine_variant_values(variant_values, mitigation, mitigation)
