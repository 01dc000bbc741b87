"""Sample purity estimators from outcome distributions, and score them after a linear readout.

The purity of n qubits is 2^-n times the sum of <P>^2 over all Pauli strings P. Every estimator
gives features that estimate the parts of that sum by the weight of P.
"""

import numpy as np

from qrp_hw.studies.purity_measurements import BasisSet, build_singlet_features, list_pauli_codes
from qrp_hw.utils.array_types import FloatArray

TRIAL_COUNT = 8  # independent experiments for each state
FOLD_COUNT = 4


def sample_bell_features(
    singlet_probabilities: FloatArray, copy_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the reservoir's features from `copy_count` / 2 pairs, shape (trials, states, n)."""
    state_count, outcome_count = singlet_probabilities.shape
    shot_count = copy_count // 2
    counts = rng.multinomial(shot_count, singlet_probabilities, (TRIAL_COUNT, state_count))
    return counts @ build_singlet_features(outcome_count - 1)[:, 1:] / shot_count


def sample_single_copy_features(
    basis_set: BasisSet, copy_count: int, basis_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return features from `copy_count` shots, divided evenly among `basis_count` random bases.

    The bases are drawn without replacement, and each needs at least 2 shots. The mean product of a
    Pauli string's outcomes in two different shots is an unbiased estimate of <P>^2.

    Returns:
        Shape (trials, states, 2n). The first n features are, for each weight, the mean of those
        estimates over the strings that were measured. The others are the sums of the products,
        of which collision counts and the purity of a classical shadow are linear combinations.
    """
    from scipy.linalg import hadamard

    state_count, total_basis_count, dimension = basis_set.probabilities.shape
    qubit_count = dimension.bit_length() - 1
    pauli_weights = np.count_nonzero(list_pauli_codes(qubit_count), axis=1)
    weight_indicators = (pauli_weights[:, None] == np.arange(1, qubit_count + 1)).astype(float)
    basis_shots = (copy_count + np.arange(basis_count)) // basis_count
    parity_shots = np.tile(np.repeat(basis_shots, dimension), state_count)
    parity_signs = hadamard(dimension, float)
    state_indices = np.arange(state_count)[:, None]
    bin_count = state_count * dimension**2
    features = np.empty((TRIAL_COUNT, state_count, 2 * qubit_count))
    for trial_features in features:
        bases = rng.random((state_count, total_basis_count)).argsort(axis=1)[:, :basis_count]
        counts = rng.multinomial(basis_shots, basis_set.probabilities[state_indices, bases])
        bins = (basis_set.pauli_indices[bases] + dimension**2 * state_indices[..., None]).ravel()
        parity_sums = (counts @ parity_signs).ravel()
        outcome_sums = np.bincount(bins, parity_sums, bin_count).reshape(state_count, -1)
        shot_counts = np.bincount(bins, parity_shots, bin_count).reshape(state_count, -1)
        product_sums = outcome_sums**2 - shot_counts
        squared_values = product_sums / np.maximum(shot_counts * (shot_counts - 1), 1)
        string_counts = np.maximum((shot_counts > 0) @ weight_indicators, 1)
        trial_features[:, :qubit_count] = squared_values @ weight_indicators / string_counts
        trial_features[:, qubit_count:] = product_sums @ weight_indicators / copy_count**2
    return features


def compute_squared_errors(features: FloatArray, purities: FloatArray) -> FloatArray:
    """Return each state's mean squared error under a least-squares readout of `features`.

    `features` has the shape (trials, states, features). Each state is predicted by a readout, with
    an intercept, that is trained on the states of the other cross-validation folds.
    """
    design = np.concatenate([np.ones((*features.shape[:2], 1)), features], axis=2)
    folds = np.arange(len(purities)) % FOLD_COUNT
    squared_errors = np.empty(len(purities))
    for fold in range(FOLD_COUNT):
        is_test = folds == fold
        training_rows = design[:, ~is_test].reshape(-1, design.shape[2])
        coefficients = np.linalg.lstsq(training_rows, np.tile(purities[~is_test], len(design)))[0]
        residuals = design[:, is_test] @ coefficients - purities[is_test]
        squared_errors[is_test] = (residuals**2).mean(axis=0)
    return squared_errors


def list_basis_counts(basis_set: BasisSet, copy_count: int) -> list[int]:
    """Return the numbers of bases to try: the most that get 2 shots each, and its halves to 1."""
    basis_counts = [min(len(basis_set.pauli_indices), copy_count // 2)]
    while basis_counts[-1] > 1:
        basis_counts.append((basis_counts[-1] + 1) // 2)
    return basis_counts
