"""Format a forecast's paired tests against its controls, as sentences and as JSON."""

from collections.abc import Mapping

from qrp_hw.forecasting.result import Forecast
from qrp_hw.learning.paired_test import PairedTest
from qrp_hw.utils.json_types import JsonObject


def describe_control_tests(result: Forecast) -> list[str]:
    """Return one sentence for each control, with the reservoirs' gain and its significance."""
    lines = []
    for name, test in result.control_tests.items():
        label = name
        if result.origins[name] != result.origins["reservoir"]:
            label += f" ({result.origins[name]})"
        text = (
            f"The gain over the control {label} is {test.gain:.3g} ± {test.stderr:.2g} "
            f"({test.sigma:.1f} sigma, p = {test.p_value:.1g})"
        )
        if result.lags:
            sigma = result.control_tests_without_lags[name].sigma
            outcome = "the control is better by" if sigma < 0 else "the gain is"
            text += f". Without lags, {outcome} {abs(sigma):.1f} sigma"
        lines.append(f"{text}.")
    return lines


def encode_control_tests(tests: Mapping[str, PairedTest]) -> JsonObject:
    """Return each test's `gain`, `stderr`, `sigma` and `p_value`, by the control's name."""
    return {name: test._asdict() | {"p_value": test.p_value} for name, test in tests.items()}
