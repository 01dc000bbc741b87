"""Binomial tests of Pauli outcomes against a fair coin, and the Haar-random signal size."""

import math
from bisect import bisect_left

from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.statistics.regression_utils import require_sampled_features
from qrp_hw.theory import Haar
from qrp_hw.utils.validation import validate_integer

_MAX_SEARCHED_SHOTS = 2**50


def coin_success(mean: float, shots: int) -> float:
    """Return the probability that the optimal test distinguishes a biased coin from a fair one.

    The two hypotheses have equal prior probability, so a random guess succeeds with 0.5.

    Args:
        mean: The known mean of the biased coin's ±1 outcomes, in [-1, 1].
        shots: The number of outcomes that the test observes.

    Returns:
        The success probability of the likelihood-ratio test, in [0.5, 1].

    Raises:
        InputError: If `mean` is outside [-1, 1], or `shots` is not a positive integer.

    Examples:
        >>> round(coin_success(0.2, 1), 3)
        0.55
    """
    from scipy import special

    bias = abs(mean)
    if not bias <= 1:
        raise InputError(f"mean must be a Pauli mean between -1 and 1, not {mean}.")
    shots = validate_integer("shots", shots, 1)
    if bias == 0:
        return 0.5
    if bias == 1:
        return 1 - 0.5 ** (shots + 1)
    # The likelihood ratio favours the biased coin if its more probable outcome occurs at least
    # `threshold` times.
    log_odds = math.log1p(bias) - math.log1p(-bias)
    threshold = math.floor(shots * -math.log1p(-bias) / log_odds) + 1
    outcome_probabilities = [(1 + bias) / 2, 0.5]
    biased_tail, fair_tail = special.betainc(
        threshold, shots - threshold + 1, outcome_probabilities
    )
    return float(1 + biased_tail - fair_tail) / 2


def coin_shots(mean: float, success: float = 0.95) -> int:
    """Return the minimum shot count for which `coin_success` is at least `success`.

    Args:
        mean: The known mean of the biased coin's ±1 outcomes, in [-1, 1].
        success: The required success probability, strictly between 0.5 and 1.

    Returns:
        A shot count of at least 1.

    Raises:
        InputError: If an argument is out of range, or 2**50 shots are not sufficient.
    """
    validate_success_probability(success)
    if coin_success(mean, _MAX_SEARCHED_SHOTS) < success:
        raise InputError(
            f"No feasible number of shots distinguishes mean={mean:g} from a fair coin. Pass a "
            "mean of larger magnitude."
        )
    shot_counts = range(1, _MAX_SEARCHED_SHOTS)
    index = bisect_left(shot_counts, success, key=lambda shots: coin_success(mean, shots))
    return index + 1


def validate_success_probability(success: float) -> None:
    """Raise `InputError` unless `success` lies strictly between 0.5 and 1."""
    if not 0.5 < success < 1:
        raise InputError(f"success must lie between 0.5 (a guess) and 1, not {success}.")


def coin_test(features: Features) -> float:
    """Test the null hypothesis that every outcome is a fair coin flip.

    Device noise alone biases outcomes, so a small p-value does not imply that the outcomes depend
    on the inputs. Use `distinguish` to test that.

    Args:
        features: Sampled features from `run`. Their unmitigated values are tested.

    Returns:
        The two-sided binomial p-value of the most extreme value, with a Bonferroni correction for
        the number of values.

    Raises:
        InputError: If the features are exact, or some rows have no shots.
    """
    from scipy import special

    require_sampled_features(features)
    features = features.paulis
    shots = features.counts
    assert shots is not None
    values = features.raw.values[features.get_played_mask()]
    majority_counts = (shots * (1 + abs(values).max(axis=0)) / 2).round()
    tail_probabilities = special.betainc(majority_counts, shots - majority_counts + 1, 0.5)
    return min(1.0, 2 * values.size * float(tail_probabilities.min()))


def haar_signal(n_accessible: int, n_hidden: int, mean_purity: float | None = None) -> float:
    """Return the variance of a Haar-random reservoir's Pauli feature over independent pure inputs.

    A feature's signal equals its shot noise at `1 / haar_signal(...)` shots.

    Args:
        n_accessible: The number of accessible qubits, at least 1.
        n_hidden: The number of hidden qubits, at least 0.
        mean_purity: The purity of the mean input state. The default is that of the maximally mixed
            state, which gives the largest variance.

    Returns:
        The variance, averaged over reservoirs. That of a single reservoir lies between about 0.3
        and 2.4 times this value.

    Raises:
        InputError: If a qubit count is not an integer in its range.
    """
    accessible_count = validate_integer("n_accessible", n_accessible, 1)
    hidden_count = validate_integer("n_hidden", n_hidden, 0)
    if mean_purity is None:
        mean_purity = 0.5**n_accessible
    return Haar(accessible_count, hidden_count).signal(1, mean_purity)
