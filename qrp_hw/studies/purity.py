"""The study of how many copies of a state a quantum memory saves when it estimates the purity."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from qrp_hw.datasets.state_pairs import build_state_purity_task
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.studies import purity_estimators as estimators
from qrp_hw.studies.base import Labels, Panel, StudyContext, StudyDefinition
from qrp_hw.studies.purity_measurements import compute_basis_sets, compute_singlet_probabilities
from qrp_hw.sweeps.cache import SweepTask, TableRows
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

COPY_COUNTS = 2 ** np.arange(4, 15)
TARGET_ERRORS = (0.1, 0.05)
# A pair of 6-qubit states has 4^12 Pauli coefficients, and takes about 2 CPU seconds to simulate.
_QUBIT_COUNTS = range(2, 6)
_RESERVOIR = "reservoir"
_MIN_STATE_COUNT = 16
_BOOTSTRAP_COUNT = 200


def iter_purity_tasks(
    context: StudyContext,
    qubits: Sequence[int] = (2, 3, 4, 5),
    strengths: Sequence[float] = (0, 1, 2, 4),
    samples: int = 96,
) -> Iterator[SweepTask]:
    """Yield one task for each state size in `qubits` and each noise scale in `strengths`.

    Each estimates the purity of `samples` states of the task "state-purity".

    Raises:
        InputError: An option is out of range, or `context` has user reservoirs or noise other than
            a device's.
    """
    if context.user_reservoirs:
        raise InputError(f"purity uses the specs bell-N. Omit {format_option('reservoir')}.")
    validate_integer(format_option("samples"), samples, _MIN_STATE_COUNT)
    size_range = (_QUBIT_COUNTS[0], _QUBIT_COUNTS[-1])
    for qubit_count in qubits:
        validate_integer(f"Each of {format_option('qubits')}", qubit_count, *size_range)
    for (name, noise), qubit_count, scale in product(
        context.noise_specs.items(), qubits, strengths
    ):
        if noise.device is None or noise.added:
            raise InputError(
                f"purity needs the noise of a device alone, not {name!r}. Select it with "
                f"{format_option('device')}, and scale it with {format_option('strengths')}."
            )
        scaled_noise = replace(noise, device=noise.device.scaled(scale))
        labels: Labels = {
            "size": f"{qubit_count} qubits",
            "qubits": qubit_count,
            "noise": name,
            "noise_scale": scale,
        }
        compute = partial(_compute_purity_rows, qubit_count, scaled_noise, samples, context.seed)
        yield SweepTask(labels, compute, 16.0**qubit_count)


def _compute_purity_rows(
    qubit_count: int, noise: NoiseSpec, state_count: int, seed: int
) -> TableRows:
    """Return an "error" row for each estimator and copy count, and a "gain" row for each target."""
    benchmark = build_state_purity_task(np.random.RandomState(seed), state_count, qubit_count)
    pairs = benchmark.inputs
    assert isinstance(pairs, QuantumInputs)
    purities = benchmark.targets[1::2, 0]
    singlet_probabilities = compute_singlet_probabilities(pairs, noise)
    first_copies = pairs.select_rows(np.arange(0, pairs.rows, 2), (state_count, 1))
    basis_sets = compute_basis_sets(first_copies, noise)
    rng = np.random.default_rng(seed)
    constant_errors = estimators.compute_squared_errors(np.empty((1, state_count, 0)), purities)
    rows: TableRows = []
    error_curves: dict[str, list[FloatArray]] = {}

    def record_errors(name: str, copy_count: int, basis_count: int, errors: FloatArray) -> None:
        """Add the states' squared `errors` of the estimator `name` to its curve and to `rows`."""
        error_curves.setdefault(name, []).append(errors)
        rms_error = float(np.sqrt(errors.mean()))
        row = {"quantity": "error", "estimator": name, "copies": copy_count, "bases": basis_count}
        stderr = float(errors.std(ddof=1) / np.sqrt(state_count) / (2 * rms_error))
        constant_error = float(np.sqrt(constant_errors.mean()))
        rows.append({**row, "value": rms_error, "stderr": stderr, "constant": constant_error})

    for copy_count in COPY_COUNTS.tolist():
        features = estimators.sample_bell_features(singlet_probabilities, copy_count, rng)
        errors = estimators.compute_squared_errors(features, purities)
        record_errors(_RESERVOIR, copy_count, 1, errors)
        for name, basis_set in basis_sets.items():
            errors_by_count = {}
            for count in estimators.list_basis_counts(basis_set, copy_count):
                features = estimators.sample_single_copy_features(basis_set, copy_count, count, rng)
                errors_by_count[count] = estimators.compute_squared_errors(features, purities)
            max_count = max(errors_by_count)
            _, best_count = min((item.mean(), count) for count, item in errors_by_count.items())
            record_errors(f"{name} shadows", copy_count, max_count, errors_by_count[max_count])
            record_errors(f"{name} collisions", copy_count, best_count, errors_by_count[best_count])
    curves = {name: np.array(curve) for name, curve in error_curves.items()}
    return rows + _compute_gain_rows(curves, rng)


def _compute_gain_rows(curves: dict[str, FloatArray], rng: np.random.Generator) -> TableRows:
    """Return, for each target error, the best single-copy estimator's copies over the reservoir's.

    `curves` has each estimator's squared errors, shape (copy counts, states). The standard error
    is from a bootstrap over the states. The gain is 0 if only the reservoir does not reach the
    target, and None if no single-copy estimator does.
    """
    state_count = curves[_RESERVOIR].shape[1]
    resamples = rng.multinomial(state_count, [1 / state_count] * state_count, _BOOTSTRAP_COUNT)
    state_weights = np.vstack([np.ones(state_count), resamples]) / state_count
    rows: TableRows = []
    for target_error in TARGET_ERRORS:
        copies = {}
        for name, curve in curves.items():
            rms_curves = np.sqrt(state_weights @ curve.T)
            copies[name] = np.array([interpolate_copies(item, target_error) for item in rms_curves])
        reservoir_copies = copies.pop(_RESERVOIR)
        _, best_name = min((counts[0], name) for name, counts in copies.items())
        single_copies = np.min(list(copies.values()), axis=0)
        row = {"quantity": "gain", "target_error": target_error, "break_even": 1.0}
        if np.isinf(single_copies[0]):
            rows.append({**row, "value": None})
            continue
        is_finite = np.isfinite(single_copies)
        gains = single_copies[is_finite] / reservoir_copies[is_finite]
        result = {"estimator": best_name, "value": float(gains[0]), "stderr": float(gains.std())}
        rows.append({**row, **result, "copies": float(single_copies[0])})
    return rows


def interpolate_copies(rms_errors: FloatArray, target_error: float) -> float:
    """Return the copies at which `rms_errors`, one for each of `COPY_COUNTS`, reach `target_error`.

    The interpolation is linear in both logarithms. The result is infinite if no error is that low.
    """
    indices = np.flatnonzero(rms_errors <= target_error)
    if not len(indices):
        return np.inf
    bracket = [indices[0], max(indices[0] - 1, 0)]
    log_errors = np.log(rms_errors[bracket])
    return float(np.exp(np.interp(np.log(target_error), log_errors, np.log(COPY_COUNTS[bracket]))))


_ERROR_PANELS = [
    Panel(
        title=rf"$n$ = {qubit_count}, $\lambda$ = 1",
        x_column="copies",
        y_label=r"RMS error of $\mathrm{Tr}\,\rho^2$",
        row_query=f"quantity == 'error' and qubits == {qubit_count} and noise_scale == 1",
        group_columns=("estimator",),
        theory_labels={"constant": "Constant guess"},
        log_axes="xy",
    )
    for qubit_count in _QUBIT_COUNTS
]
_GAIN_PANELS = [
    Panel(
        title=f"RMS error {target_error}",
        x_column="noise_scale",
        y_label=r"Gain $N_\mathrm{single} / N_\mathrm{reservoir}$",
        row_query=f"target_error == {target_error}",
        group_columns=("qubits",),
        theory_labels={"break_even": "No gain"},
        log_axes="",
    )
    for target_error in TARGET_ERRORS
]
PURITY = StudyDefinition(
    summary="The copies of a state that estimate its purity, with and without a quantum memory.",
    iter_tasks=iter_purity_tasks,
    panels=(*_ERROR_PANELS, *_GAIN_PANELS),
)
