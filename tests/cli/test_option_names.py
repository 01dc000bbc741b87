"""A command's errors and notices name its own flags."""

from pathlib import Path

import pytest

from qrp_hw import InputError, forecast, read_task
from qrp_hw.forecasting.stored_forecasts import get_config_path, read_forecast_configs
from qrp_hw.utils.checksummed_files import write_record


def test_error_names_flag_or_argument(run_cli):
    exit_status, _, stderr = run_cli("forecast", "--test-fraction", 2)
    assert exit_status == 2
    assert "--test-fraction must lie between 0 and 1" in stderr
    with pytest.raises(InputError, match="^test_fraction must lie between 0 and 1"):
        forecast(list(range(200)), test_fraction=2)


def test_reader_note_names_flag_or_argument(run_cli):
    rows = [f"{step % 7},{step % 5},{step % 3}" for step in range(200)]
    Path("data.csv").write_text("\n".join(["x,z,y", *rows]))
    _, _, stderr = run_cli("forecast", "data.csv", "--label", "y", "--test-fraction", 2)
    assert "Set --inputs to select others." in stderr
    assert "Set inputs to select others." in " ".join(read_task("data.csv", "y").notes)


def test_reworded_reader_note_adds_no_stored_forecast(run_cli, forecast_arguments):
    options = ("--device", "ideal", "--transform", "none", "--store", "runs")
    assert run_cli(*forecast_arguments, *options).exit_status == 0
    run_directory = next(Path("runs").glob("*/run.json")).parent
    (config,) = read_forecast_configs(run_directory)
    reworded = config.copy_with(series=config.series | {"notes": ["Reworded."]}, submitted="9999")
    write_record(run_directory / get_config_path(reworded), reworded)
    assert read_forecast_configs(run_directory) == [reworded]
