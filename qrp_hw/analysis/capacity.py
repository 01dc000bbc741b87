"""Measure the linear and nonlinear memory capacity of a reservoir or a family."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from qrp_hw.analysis.ensemble import (
    Ensemble,
    EnsembleOutputs,
    ReservoirSource,
    list_pauli_labels,
)
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.analysis.measures import Curve
from qrp_hw.devices.noise_spec import NoiseLike
from qrp_hw.exceptions import InputError
from qrp_hw.learning.metrics import Score
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.statistics.regression_utils import compute_orthonormal_basis
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

CAPACITY_WASHOUT = 100
MIN_SINGULAR_VALUE = 1e-10  # of the centered features. A weaker direction may be rounding error.
MAX_CAPACITY_TARGET_VALUES = 10**8


class Capacity(NamedTuple):
    """The result of `memory_capacity`: sums of squared correlations.

    Attributes:
        linear: The sum over the targets of degree 1.
        nonlinear: The sum over the targets of higher degree.
        by_delay: Step k is the linear capacity for the input of k - 1 steps before.
        bound: The number of features, an upper bound on `linear` plus `nonlinear`.
    """

    linear: Score
    nonlinear: Score
    by_delay: Curve
    bound: int


def memory_capacity(
    source: ReservoirSource,
    steps: int = 2000,
    *,
    delays: int = 10,
    degree: int = 3,
    observables: Sequence[str] | None = None,
    shots: int | None = None,
    noise: NoiseLike = None,
    samples: int = 16,
    seed: int = 0,
) -> Capacity:
    """Measure how much of the past inputs, and of their products, a linear readout recovers.

    The targets are products of Legendre polynomials of past inputs (Dambre et al., Sci. Rep. 2,
    514). Every input channel gets the same uniform input. Each squared correlation is adjusted for
    the degrees of freedom of the fit, so its mean is 0 for an uncorrelated target. The fit
    omits directions of the centered feature matrix whose singular value is below 1e-10.

    Args:
        source: A reservoir, a list of one size, a spec, or a family as a function of `seed`, such
            as `functools.partial(haar, 1, 2)`.
        steps: The number of rows in each fit, at least 10 for each observable.
        delays: The number of most recent inputs in the targets, at most 100.
        degree: The maximum total degree of a target, at most 9.
        observables: The features' Pauli labels or sets. The default is that of `run`.
        shots: If set, independent noise of this many shots is added to each value.
        noise: A `Calibration`, a `Noise`, an Aer model, text such as "damping:0.1", or a list.
        samples: The number of reservoirs to draw, each with a few random series.
        seed: The seed of those draws.

    Returns:
        The linear and nonlinear capacities, and the linear capacity at each delay.

    Raises:
        InputError: The reservoir has no encoding, or there are too many targets for `steps`.
    """
    ensemble = Ensemble.from_source(source, noise, samples, seed)
    labels = list_pauli_labels(ensemble.example_reservoir, observables)
    design = build_capacity_design(ensemble.example_reservoir, labels, steps, delays, degree)
    if shots is not None:
        shots = validate_integer("shots", shots, 1)
    outputs = ensemble.compute_outputs(design, labels, all_nodes=True)
    return compute_capacity(outputs, delays, degree, shots, seed)


def build_capacity_design(
    reservoir: Reservoir, labels: Sequence[str], steps: int, delays: int, degree: int
) -> SamplingDesign:
    """Validate the arguments of `memory_capacity`, and return the design of its input series.

    `labels` has the Pauli labels that are read at each virtual node of `reservoir`.
    """
    validate_integer(format_option("delays"), delays, 1, CAPACITY_WASHOUT)
    validate_integer("degree", degree, 1, 9)
    validate_integer(format_option("steps"), steps, 10 * len(labels) * reservoir.virtual_nodes)
    if not reservoir.channels:
        raise InputError("The memory capacity requires a reservoir with an encoding.")
    if steps * math.comb(delays + degree, degree) > MAX_CAPACITY_TARGET_VALUES:
        raise InputError(
            f"steps={steps}, delays={delays} and degree={degree} give more than "
            f"{MAX_CAPACITY_TARGET_VALUES:,} target values. Lower one of them."
        )
    return SamplingDesign(
        steps, series_count=1, washout=CAPACITY_WASHOUT, input_distribution=_draw_equal_channels
    )


def compute_capacity(
    outputs: EnsembleOutputs, delays: int, degree: int, shots: int | None, seed: int
) -> Capacity:
    """Return the capacities of `outputs`, whose inputs follow `build_capacity_design`.

    `memory_capacity` documents the other arguments.
    """
    values = outputs.values if shots is None else outputs.add_shot_noise(shots, seed)
    steps, feature_count = values.shape[-2:]
    terms = list_polynomial_terms(delays, degree)
    capacities = []
    reservoir_features = values.reshape(-1, steps, feature_count)
    for features, inputs in zip(reservoir_features, outputs.inputs, strict=True):
        targets = _compute_legendre_targets(inputs[:, 0], terms, degree)
        capacities.append(_compute_adjusted_r_squared(features, targets))
    blocks = np.reshape(capacities, (len(values), -1, len(terms))).mean(axis=1)

    linear_blocks = blocks[:, :delays]
    nonlinear_blocks = blocks[:, delays:]
    totals = Curve(np.column_stack([linear_blocks.sum(axis=1), nonlinear_blocks.sum(axis=1)]))
    linear, nonlinear = map(Score, totals.values.tolist(), totals.stderr.tolist(), strict=True)
    return Capacity(linear, nonlinear, Curve(linear_blocks), feature_count)


def _draw_equal_channels(rng: np.random.RandomState, shape: tuple[int, ...]) -> FloatArray:
    """Return uniform inputs of `shape` (series, steps, channels) that are equal in all channels."""
    return np.broadcast_to(rng.random_sample(shape[:2])[..., None], shape)


def list_polynomial_terms(delays: int, max_degree: int) -> list[IntArray]:
    """List the monomials of total degree 1 to `max_degree` in the last `delays` inputs.

    Each has shape (delays,), and entry k is the degree of the input from k steps before. They are
    sorted by total degree, so the first `delays` are the linear ones.
    """
    terms = []
    for total_degree in range(1, max_degree + 1):
        for factor_delays in combinations_with_replacement(range(delays), total_degree):
            terms.append(np.bincount(factor_delays, minlength=delays))
    return terms


def _compute_legendre_targets(
    inputs: FloatArray, terms: list[IntArray], max_degree: int
) -> FloatArray:
    """Return each term's centered product of Legendre polynomials of the delayed inputs.

    Args:
        inputs: Values in [0, 1], shape (washout + steps,).
        terms: The degree at each delay for each term, from `list_polynomial_terms`.
        max_degree: The highest degree in `terms`.

    Returns:
        Shape (terms, steps).
    """
    from scipy.special import eval_legendre

    steps = len(inputs) - CAPACITY_WASHOUT
    delays = range(len(terms[0]))
    delayed_inputs = np.array([inputs[CAPACITY_WASHOUT - delay :][:steps] for delay in delays])
    degrees = np.arange(max_degree + 1)[:, None, None]
    polynomials = eval_legendre(degrees, 2 * delayed_inputs - 1)  # (degrees, delays, steps)
    targets = np.array([polynomials[term[term > 0], term > 0].prod(axis=0) for term in terms])
    targets -= targets.mean(axis=1, keepdims=True)
    return targets


def _compute_adjusted_r_squared(features: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the adjusted R² of a least-squares fit of each target to `features`.

    `features` has shape (steps, features), and `targets`, which are centered, (targets, steps).
    """
    steps = len(features)
    basis = compute_orthonormal_basis(features - features.mean(axis=0), MIN_SINGULAR_VALUE)
    unexplained_fraction = 1 - ((targets @ basis) ** 2).sum(axis=1) / (targets**2).sum(axis=1)
    return 1 - unexplained_fraction * (steps - 1) / (steps - 1 - basis.shape[1])
