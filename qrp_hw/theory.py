"""Closed forms and bounds, after Xiong et al. (arXiv:2505.10080) and Lewenstein et al.

The exact forms apply to a Pauli-string observable, with an independent Haar-random unitary at
every step. `docs/studies.md` lists where they differ from the published ones.

All results are dimensionless. `step` counts from 1. It may be an array, and the result then has
the same shape.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from qrp_hw.exceptions import InputError
from qrp_hw.utils.validation import validate_integer

if TYPE_CHECKING:
    from qrp_hw.utils.array_types import FloatArray, IntArray

type CountLike = int | IntArray
type FloatOrArray = float | FloatArray


@dataclass(frozen=True)
class Haar:
    """Averages over Haar-random reservoirs of one size.

    Attributes:
        n_accessible: The number of accessible qubits.
        n_hidden: The number of hidden qubits.

    Examples:
        >>> round(Haar(1, 2).variance(2), 5), round(Haar(1, 2).published_variance(2), 5)
        (0.06878, 0.09375)
    """

    n_accessible: int
    n_hidden: int

    @property
    def _accessible_dimension(self) -> float:
        """The Hilbert space dimension of the accessible qubits."""
        return 2.0**self.n_accessible

    @property
    def _hidden_dimension(self) -> float:
        """The Hilbert space dimension of the hidden qubits."""
        return 2.0**self.n_hidden

    @property
    def _total_dimension(self) -> float:
        """The Hilbert space dimension of all qubits."""
        return 2.0 ** (self.n_accessible + self.n_hidden)

    @property
    def _purity_offset(self) -> float:
        """The constant term of the recurrence for the hidden state's mean purity.

        One step maps the purity P to `factor() * P + _purity_offset`.
        """
        d_accessible = self._accessible_dimension
        d = self._total_dimension
        return self._hidden_dimension * (d_accessible * d_accessible - 1) / (d * d - 1)

    def factor(self, q: float = 1.0) -> float:
        """Return the decay factor per step of the output variance due to a past input or state.

        Args:
            q: The factor by which depolarizing noise contracts each Bloch vector. 1 is noiseless.
        """
        d = self._total_dimension
        return self._accessible_dimension * ((1 + 3 * q * q) ** self.n_hidden - 1) / (d * d - 1)

    def variance(self, step: CountLike) -> FloatOrArray:
        """Return the variance over reservoirs of the output at `step`, for pure inputs."""
        d_hidden = self._hidden_dimension
        initial_variance = 1 / (self._total_dimension + 1)
        stationary_variance = 1 / (self._accessible_dimension * d_hidden * d_hidden + 1)
        decay = self.factor() ** (step - 1)
        return stationary_variance + decay * (initial_variance - stationary_variance)

    def published_variance(self, step: CountLike) -> FloatOrArray:
        """Return the output variance over reservoirs at `step`, by Theorem 1 of Xiong et al.

        It is a constant plus `published_memory(step)`. `variance` is the exact form.
        """
        d_hidden = self._hidden_dimension
        return 1 / (self._accessible_dimension * d_hidden * d_hidden) + self.published_memory(step)

    def published_memory(self, step: CountLike) -> FloatOrArray:
        """Return `2**-(n_accessible * step + n_hidden)`, from Theorem 2 of Xiong et al.

        It is their scale for the output variance at `step` over the first input or initial state.
        """
        return (1 / self._accessible_dimension) ** step / self._hidden_dimension

    def input_memory(
        self, step: CountLike, spread: float | None = None, washout: int = 0
    ) -> FloatOrArray:
        """Return the mean variance of the output at `step` over the input at step 1.

        Args:
            step: The time step of the output.
            spread: The inputs' mean purity minus the purity of their mean. The default is the
                value for Haar-random inputs.
            washout: The number of steps that precede the varied input.
        """
        d = self._total_dimension
        decay_factor = self.factor()
        stationary_purity = self._purity_offset / (1 - decay_factor)
        # The purity of the hidden state when the varied input is applied.
        hidden_purity = stationary_purity + decay_factor**washout * (1 - stationary_purity)
        if spread is None:
            spread = 1 - 1 / self._accessible_dimension
        return d / (d * d - 1) * decay_factor ** (step - 1) * spread * hidden_purity

    def state_memory(self, step: CountLike) -> FloatOrArray:
        """Return the mean variance of the output at `step` over Haar-random initial states."""
        return self.input_memory(step, 1 - 1 / self._hidden_dimension)

    def square_distance(self, step: CountLike, q: float = 1.0, weight: int = 1) -> FloatOrArray:
        """Return the mean squared difference between the outputs of two runs.

        The runs have independent Haar-random first inputs and initial states.

        Args:
            step: The time step of the outputs.
            q: The contraction factor of depolarizing noise after each step's unitary.
            weight: The number of qubits on which the observable is not the identity.
        """
        return q ** (2 * weight) * 2 / (self._total_dimension + 1) * self.factor(q) ** (step - 1)

    def signal(self, purity: float, purity_of_mean: float) -> float:
        """Return the variance of the output over independent inputs, after the washout.

        Args:
            purity: The mean purity of the input states.
            purity_of_mean: The purity of the mean input state.
        """
        d = self._total_dimension
        decay_factor = self.factor()
        normalization = (1 - decay_factor * purity) * (1 - decay_factor * purity_of_mean)
        return d * self._purity_offset * (purity - purity_of_mean) / ((d * d - 1) * normalization)


def unital_bound(step: CountLike, q: float, n_hidden: int, distance: float = 2.0) -> FloatOrArray:
    """Return an upper bound on the output difference of two runs of any depolarized reservoir.

    Args:
        step: The time step of the outputs.
        q: The factor by which depolarizing noise contracts each Bloch vector in a step.
        n_hidden: The number of hidden qubits.
        distance: The trace norm of the difference between the two initial states.
    """
    return distance * (1 - (1 - q) ** n_hidden) ** (step - 1)


def published_unital_bound(step: CountLike, q: float, divergence: float) -> FloatOrArray:
    """Return Theorem 3's bound on the output difference of two runs under unital noise.

    A reservoir that corrects errors can exceed this bound.

    Args:
        step: The time step of the outputs.
        q: The factor by which the noise contracts each Bloch vector in a step.
        divergence: The Rényi-2 divergence between the two initial states.
    """
    return (2 * math.log(2) * divergence * q ** ((step - 1) / math.log(2))) ** 0.5


def encoding_bound(step: CountLike, n_accessible: int, layers: CountLike, q: float) -> FloatOrArray:
    """Return an upper bound on the output's distance from the output for maximally mixed inputs.

    Args:
        step: The time step of the output.
        n_accessible: The number of accessible qubits.
        layers: The number of encoding layers, each with noise before and after it.
        q: The factor by which that noise contracts each Bloch vector.
    """
    return (2 * math.log(2) * step * n_accessible * q ** ((layers + 1) / math.log(2))) ** 0.5


def contraction_bound(step: CountLike, contraction: float, layers: int) -> FloatOrArray:
    """Return an upper bound on the mean squared output difference of two noisy runs.

    Args:
        step: The time step of the outputs.
        contraction: The `Noise.contraction` of the channel that precedes each layer.
        layers: The number of independently drawn random layers in each step.
    """
    return 2 / 3 * contraction ** (2 * layers * step)


def block_variance(size: int, trace: float) -> float:
    """Return the variance of one step's output under a Haar-random unitary on a subspace.

    Args:
        size: The dimension of the subspace.
        trace: The trace of the measured Z string on that subspace.
    """
    return (1 - (trace / size) ** 2) / (size + 1)


def null_errors(features: int, rows: int) -> tuple[float, float]:
    """Return the expected errors of least squares with an intercept when the target is pure noise.

    Args:
        features: The number of features, excluding the intercept.
        rows: The number of training rows.

    Returns:
        The training and test mean squared errors, in units of the target's variance.
    """
    training_error = 1 - (features + 1) / rows
    test_error = (1 + 1 / rows) * (rows - 2) / (rows - features - 2)
    return training_error, test_error


class Volume(NamedTuple):
    """Natural logarithms of the relative volume that `gardner_volume` computes.

    Attributes:
        exact: The exact value for the ball model.
        asymptote: Its limit for M << D, at the paper's tolerance.
        published: The paper's formula for the same limit and tolerance.
    """

    exact: float
    asymptote: float
    published: float


def gardner_volume(
    dimension: int, patterns: int, *, tolerance: float | None = None, output: int | None = None
) -> Volume:
    """Return the relative volume of the channels that store M patterns, in the ball model.

    The model treats the set of channels as a ball of dimension D. The result is a property of that
    model, and not the fraction of random channels that store the patterns.

    Args:
        dimension: The Hilbert space dimension of the patterns.
        patterns: The number of patterns, M. Each constrains one of the ball's D dimensions.
        tolerance: The width of each constraint. The default is the paper's,
            `exp(-1/4) sqrt(2 pi / D)`.
        output: The dimension of a feed-forward network's targets. The default is `dimension`.

    Returns:
        The natural logarithm of the relative volume: exact, asymptotic and as published.

    Raises:
        InputError: If a dimension is below 2, `patterns` exceeds D, or `tolerance` is not positive.

    Examples:
        >>> [round(x, 6) for x in gardner_volume(4, 4)]
        [-0.008368, -0.008333, -0.066667]
    """
    input_dimension = validate_integer("dimension", dimension, 2, 2**64)
    output_dimension = input_dimension
    if output is not None:
        output_dimension = validate_integer("output", output, 2, 2**64)
    ball_dimension = input_dimension**2 * (output_dimension**2 - 1)
    pattern_count = validate_integer("patterns", patterns, 0, ball_dimension)
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise InputError(f"tolerance must be a number above 0, not {tolerance}.")

    exact = _compute_log_volume(ball_dimension, pattern_count)
    if tolerance is not None:
        log_ratio = math.log(tolerance) + 1 / 4 - math.log(2 * math.pi / ball_dimension) / 2
        exact += pattern_count * log_ratio
    return Volume(
        exact=exact,
        asymptote=-pattern_count * (pattern_count - 2) / (4 * ball_dimension),
        published=-(pattern_count**2) / ball_dimension,
    )


def _compute_log_volume(ball_dimension: int, pattern_count: int) -> float:
    """Return `log(Gamma(D/2 + 1) / Gamma((D - M)/2 + 1) / (D/2)**(M/2))`.

    This is the log of the relative volume at the paper's tolerance, with D = `ball_dimension` and
    M = `pattern_count`.
    """
    half_dimension = ball_dimension / 2
    half_remainder = (ball_dimension - pattern_count) / 2
    if half_remainder < 1000:
        log_gamma_ratio = math.lgamma(half_dimension + 1) - math.lgamma(half_remainder + 1)
        return log_gamma_ratio - pattern_count / 2 * math.log(half_dimension)

    # The two lgamma values would cancel catastrophically, so use Stirling's series.
    fraction = pattern_count / ball_dimension
    if fraction < 1e-4:
        leading_term = -(fraction**2) * (1 / 2 + fraction / 6 + fraction**2 / 12)
    else:
        leading_term = -(1 - fraction) * math.log1p(-fraction) - fraction
    return (
        half_dimension * leading_term - math.log1p(-fraction) / 2 - fraction / half_remainder / 12
    )
