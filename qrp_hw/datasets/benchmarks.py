"""Generate the standard benchmark tasks of reservoir computing by name."""

import inspect
from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np
from numpy.random import RandomState  # NumPy keeps its streams stable across releases.
from qiskit.quantum_info import DensityMatrix

from qrp_hw.datasets.lorenz import build_lorenz_series
from qrp_hw.datasets.series import Series, laser
from qrp_hw.datasets.state_pairs import build_state_overlap_task, build_state_purity_task
from qrp_hw.datasets.task import Task
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.paulis import to_density_matrices
from qrp_hw.utils.validation import validate_choice, validate_integer

MAX_SIZE = 1_000_000
_NARMA_DIVERGENCE_THRESHOLD = 2
_CHANNEL_TAPS = (1, 0.18, -0.1, 0.091, -0.05, 0.04, 0.03, 0.01)
_MESSAGE_LENGTH = 100


def simulate_narma(inputs: FloatArray, order: int) -> FloatArray:
    """Return the outputs y[0] to y[len(inputs)] of a NARMA system driven by the 1-D `inputs`.

    NARMA is a nonlinear autoregressive moving average, and each output depends on the `order`
    previous ones. If an output exceeds 2, the system has diverged, and the result ends with it.
    """
    u = [0.0] * order + inputs.tolist()
    y = [0.0] * (order + 1)
    for t in range(order, len(u)):
        if order == 2:
            y.append(0.4 * y[-1] + 0.4 * y[-1] * y[-2] + 0.6 * u[t] ** 3 + 0.1)
        else:
            input_term = 1.5 * u[t - order + 1] * u[t] + 0.1
            y.append(0.3 * y[-1] + 0.05 * y[-1] * sum(y[-order:]) + input_term)
        if y[-1] > _NARMA_DIVERGENCE_THRESHOLD:
            break
    return np.array(y[order:])


def _build_narma_task(order: int, rng: RandomState, size: int = 5000) -> Task:
    """Return the task of predicting the NARMA system of `order` from `size` random inputs."""
    inputs = rng.uniform(0, 0.5, size)
    while True:
        outputs = simulate_narma(inputs, order)
        if len(outputs) > size and outputs[-1] <= _NARMA_DIVERGENCE_THRESHOLD:
            return Task(inputs, outputs[1:])
        # The system diverged, so redraw the inputs that preceded the divergence.
        window = slice(max(0, len(outputs) - 100), len(outputs))
        inputs[window] = rng.uniform(0, 0.5, len(inputs[window]))


def _stack_delayed_values(values: FloatArray, delays: int) -> FloatArray:
    """Return `values` delayed by 0 to `delays` steps, with zeros before the first value.

    The result has shape (steps, delays + 1, ...), and entry [t, d] is `values[t - d]`.
    """
    validate_integer("delays", delays, 0, 100)
    padded = np.concatenate([np.zeros((delays, *values.shape[1:])), values])
    delayed_values = [padded[delays - delay :][: len(values)] for delay in range(delays + 1)]
    return np.stack(delayed_values, axis=1)


def _build_memory_task(rng: RandomState, size: int = 5000, delays: int = 20) -> Task:
    """Return the task of recalling `size` uniform inputs at each delay from 0 to `delays`."""
    inputs = rng.random_sample(size)
    targets = _stack_delayed_values(inputs, delays)
    target_names = [f"delay {delay}" for delay in range(delays + 1)]
    return Task(inputs, targets, metric="capacity", target_names=target_names, lags=0)


def _build_parity_task(rng: RandomState, size: int = 5000, delays: int = 7) -> Task:
    """Return the task of computing the parity of recent bits in a stream of `size` random bits.

    There is one target for each window length from 1 to `delays` + 1.
    """
    bits = rng.randint(2, size=size)
    parities = _stack_delayed_values(bits.astype(float), delays).cumsum(axis=1) % 2
    target_names = [f"delay {delay}" for delay in range(delays + 1)]
    return Task(bits, parities, metric="capacity", target_names=target_names, lags=0)


def _build_mackey_glass_task(rng: RandomState, size: int = 5000, horizon: int = 10) -> Task:
    """Return the task of predicting the Mackey-Glass series `horizon` steps ahead.

    The equation has the delay 17, and is integrated with 10 Euler steps per sample. The first 1000
    samples are discarded. The series is deterministic, so `rng` is unused.
    """
    sample_count = 1000 + size + validate_integer("horizon", horizon, 1, 1000)
    x = [1.2] * 171
    for _ in range(10 * sample_count):
        x.append(x[-1] + 0.1 * (0.2 * x[-171] / (1 + x[-171] ** 10) - 0.1 * x[-1]))
    series = np.array(x[170::10][1000:])
    return Task(series[:size], series[horizon:][:size], horizon=horizon)


def _build_santa_fe_task(rng: RandomState) -> Task:
    """Return the task of predicting 2,000 laser intensities one step ahead. `rng` is unused."""
    intensities = laser().values[:2000] / 255
    return Task(intensities[:-1], intensities[1:], horizon=1, test_fraction=0.3)


def _build_channel_task(rng: RandomState, size: int = 200, snr: float = 20.0) -> Task:
    """Return the task of recovering symbols from the output of a noisy nonlinear channel.

    There are `size` messages of 100 symbols, and `snr` is the signal-to-noise ratio in dB.
    """
    symbols = rng.choice([-3.0, -1.0, 1.0, 3.0], (size, _MESSAGE_LENGTH))
    filtered = sum(tap * np.roll(symbols, delay, axis=1) for delay, tap in enumerate(_CHANNEL_TAPS))
    noise = rng.normal(0, 10 ** (-snr / 20), symbols.shape)
    received = filtered + 0.06 * filtered**2 - 0.01 * filtered**3 + noise
    return Task(
        received[..., None], symbols, metric="error_rate", ordered=True, lags=0, test_fraction=0.5
    )


def _build_waves_task(rng: RandomState, size: int = 300) -> Task:
    """Return the task of classifying `size` noisy waves of 40 steps by their waveform."""
    class_indices = rng.randint(3, size=size)
    periods = rng.uniform(6, 14, (size, 1))
    phases = (np.arange(40) / periods + rng.rand(size, 1)) % 1  # in cycles
    sine = 2**0.5 * np.sin(2 * np.pi * phases)
    square = np.sign(phases - 0.5)
    sawtooth = 12**0.5 * (phases - 0.5)
    noise = rng.normal(0, 0.4, phases.shape)
    waves = np.choose(class_indices[:, None], [sine, square, sawtooth]) + noise
    return Task(waves[..., None], np.array(["sine", "square", "sawtooth"])[class_indices])


def _draw_qubit_states(rng: RandomState, size: int) -> tuple[FloatArray, list[DensityMatrix]]:
    """Return `size` Bloch vectors, uniform in the unit ball, and their density matrices."""
    vectors = rng.standard_normal((size, 3))
    vectors *= rng.rand(size, 1) ** (1 / 3) / np.linalg.norm(vectors, axis=1, keepdims=True)
    matrices = to_density_matrices(np.column_stack([np.ones(size), vectors]))
    return vectors, [DensityMatrix(matrix) for matrix in matrices]


def _build_tomography_task(rng: RandomState, size: int = 600, delays: int = 5) -> Task:
    """Return the task of reconstructing the mean Bloch vector of the last `delays` + 1 states.

    The inputs are one sequence of `size` random one-qubit density matrices.
    """
    vectors, states = _draw_qubit_states(rng, size)
    moving_average = _stack_delayed_values(vectors, delays).mean(axis=1)
    return Task(states, moving_average, metric="fidelity", target_names="xyz", lags=0)


def _build_purity_task(rng: RandomState, size: int = 500) -> Task:
    """Return the task of classifying whether a random qubit state's purity exceeds the median.

    Each of the `size` sequences consists of three copies of one state.
    """
    vectors, states = _draw_qubit_states(rng, size)
    is_purer = np.linalg.norm(vectors, axis=1) ** 3 > 0.5
    return Task([[state] * 3 for state in states], np.where(is_purer, "purer", "more mixed"))


_NARMA_NAMES = {f"narma{order}": order for order in (2, 5, 10)}

# Each builder takes a `RandomState`. Its other parameters are the task's public options.
TASKS: dict[str, Callable[..., Task | Series]] = {
    **{name: partial(_build_narma_task, order) for name, order in _NARMA_NAMES.items()},
    "memory": _build_memory_task,
    "parity": _build_parity_task,
    "mackey-glass": _build_mackey_glass_task,
    "santa-fe": _build_santa_fe_task,
    "lorenz": build_lorenz_series,
    "channel": _build_channel_task,
    "waves": _build_waves_task,
    "tomography": _build_tomography_task,
    "purity": _build_purity_task,
    "state-purity": build_state_purity_task,
    "state-overlap": build_state_overlap_task,
}

_SUMMARIES = {
    **dict.fromkeys(
        _NARMA_NAMES, "NARMA: a nonlinear system with memory, driven by random inputs."
    ),
    "memory": "Short-term memory: recall random inputs at each delay from 0.",
    "parity": "Parity check: the sum of the last bits modulo 2, for each delay from 0.",
    "mackey-glass": "Mackey-Glass: a chaotic delay equation, 10 steps ahead.",
    "santa-fe": "The Santa Fe laser, one step ahead: 1,400 points to train on and 600 to test.",
    "lorenz": "Lorenz-63: continue three chaotic variables from the model's own predictions.",
    "channel": (
        "Channel equalisation: recover four symbols from a distorted signal, in messages of 100."
    ),
    "waves": "Classify whole series: noisy sine, square and sawtooth waves of equal power.",
    "tomography": "Temporal tomography: the moving average of one-qubit quantum inputs.",
    "purity": "Classify quantum states: is a qubit, given three times, in the purer half of all?",
    "state-purity": "The purity of a mixed state of 2 to 6 qubits, from two successive copies.",
    "state-overlap": "The overlap of two successive mixed states of 2 to 6 qubits.",
}


def get_task_options(name: str) -> dict[str, float]:
    """Return the options of the benchmark task `name`, including `seed`, with their defaults."""
    _, *parameters = inspect.signature(TASKS[name]).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters} | {"seed": 0}


def get_task_summary(name: str) -> str:
    """Return the one-line description of the benchmark task `name` that `qrp-hw tasks` prints."""
    return _SUMMARIES[name]


def task(name: str, **options: float) -> Task | Series:
    """Generate a benchmark task. `qrp-hw tasks` lists the names and their options.

    Args:
        name: The name of the task, such as "narma10". Case is ignored, and "_" equals "-".
        **options: `seed`, and the task's other numeric options, such as `size`.

    Returns:
        The task, or a `Series` for "lorenz". The same options give the same data.

    Raises:
        InputError: The name or an option is unknown, or a value is out of range.

    Examples:
        >>> task("channel", snr=10, size=50)
        Task('channel', 50 x 100 steps, error rate)
    """
    name = str(name).lower().replace("_", "-")
    validate_choice("The task", name, TASKS)
    for option, value in options.items():
        validate_choice(f"An option of {name}", option, get_task_options(name))
        if not isinstance(value, Real) or not abs(float(value)) < 2**32:
            raise InputError(f"{option} must be a number, not {value!r}.")
    if "size" in options:
        max_size = MAX_SIZE // _MESSAGE_LENGTH if name == "channel" else MAX_SIZE
        validate_integer("size", options["size"], 1, max_size)
    seed = validate_integer("seed", options.pop("seed", 0), 0)
    benchmark = TASKS[name](RandomState(seed), **options)
    vars(benchmark)["name"] = name  # `Task` is frozen, and the builders do not know their names.
    return benchmark


def parse_task(text: str) -> Task | Series:
    """Generate the benchmark task for a name with options, such as "channel:snr=15,size=100".

    Raises:
        InputError: `text` is malformed, or names an unknown task or an invalid option.
    """
    name, _, options_text = text.partition(":")
    options: dict[str, float] = {}
    try:
        for assignment in filter(None, options_text.split(",")):
            option, value = assignment.split("=")
            options[option.strip()] = int(value) if value.strip().isdecimal() else float(value)
    except ValueError:
        raise InputError(f"Write a task like channel:snr=15,size=100, not {text!r}.") from None
    return task(name, **options)
