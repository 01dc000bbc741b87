"""Identify a forecast's results, so that a repeated call may replace its own files."""

from qrp_hw.forecasting.call_ids import compute_call_id
from qrp_hw.forecasting.persistence import ForecastConfig, build_forecast_config
from qrp_hw.forecasting.result import Forecast


def build_result_config(result: Forecast) -> ForecastConfig:
    """Return the record for `forecast.json`: the data and options that reproduce `result`.

    If its shots are stored, the record also has that run's key (hash) and creation time.
    """
    if result.run is None:
        return build_forecast_config(result.experiment)
    config = build_forecast_config(result.experiment, list(result.run.controls))
    manifest = result.run.manifest
    return config.copy_with(run_key=manifest.key, run_created=manifest.created)


def compute_forecast_id(result: Forecast) -> str:
    """Return a hash of the options and features that determine every number of `result`."""
    features = result.features
    config_id = build_result_config(result).compute_id()
    return compute_call_id(config_id, features.values, features.backend, result.origins)
