"""Render a run, with its forecast if it has one, as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from qrp_hw.backends.registry import get_backend_class
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run_handle import Run
from qrp_hw.forecasting.call_ids import compute_call_id
from qrp_hw.forecasting.result import Forecast
from qrp_hw.reports import forecast_text, score_table
from qrp_hw.reports.closed_loop import build_valid_time_rows
from qrp_hw.reports.forecast_identity import compute_forecast_id
from qrp_hw.reports.reproduction import SCRIPT_FILE_NAME, build_reproduction_files
from qrp_hw.reports.run import build_job_rows, compute_revised_estimate, describe_job_history
from qrp_hw.statistics.dependence import Verdict, distinguish
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath
from qrp_hw.visualization import chip_map
from qrp_hw.visualization.circuit_diagram import build_circuit_diagram
from qrp_hw.visualization.forecast_caption import format_feature_origin
from qrp_hw.visualization.forecast_plot_data import ForecastPlotData
from qrp_hw.visualization.forecast_renderer import render_png

_LIBRARIES = ("qrp-hw", "qiskit", "qiskit-aer", "numpy", "numba")
_TEMPLATES = Environment(
    loader=PackageLoader("qrp_hw.reports", "."), autoescape=True, undefined=StrictUndefined
)


def save_report(result: Forecast | Run, path: StrPath, *, overwrite: bool = False) -> None:
    """Write a forecast or run as an HTML page that needs no other file and no network.

    The page embeds the input data, and a script that repeats the run in simulation.

    Args:
        result: The result of `forecast`, or a finished `Run`.
        path: The HTML file to write.
        overwrite: Whether to replace a different report at `path`.

    Raises:
        InputError: `result` is an unfinished run, or `path` contains a different report and
            `overwrite` is False.
    """
    page = render_report(result)
    if isinstance(result, Forecast):
        call_id = compute_forecast_id(result)
    else:
        call_id = compute_call_id(result.manifest.key, result.features().values)
    with Output.for_file(path, call_id, overwrite=overwrite).stage_file() as staged_path:
        staged_path.write_text(page, encoding="utf-8")


def render_report(result: Forecast | Run) -> str:
    """Return the self-contained HTML report of a forecast or run, from the template `page.html`.

    `InputError` is raised unless `result` is a `Forecast` or a finished `Run`.
    """
    render_page = prepare_report(result)
    if isinstance(result, Forecast):
        return render_page(render_png(ForecastPlotData.from_forecast(result)))
    return render_page(None)


def prepare_report(result: Forecast | Run) -> Callable[[bytes | None], str]:
    """Compute all of `render_report` except for a forecast's figure, which may still be drawn.

    The returned function takes that figure as PNG, or None for a run, and returns the page.
    """
    if isinstance(result, Forecast):
        forecast = result
        run = result.run
        features = result.features
    elif isinstance(result, Run) and result.finished:
        forecast = None
        run = result
        features = result.features()
    else:
        raise InputError("A report requires a Forecast, or a Run that has finished.")
    files = build_reproduction_files(features, forecast, run)
    versions = run.manifest.versions if run else {name: version(name) for name in _LIBRARIES}
    template = _TEMPLATES.get_template("page.html")
    render_template = partial(
        template.render,
        title=forecast.problem.data.name if forecast else "A reservoir run",
        features=features,
        run=run,
        forecast=_build_forecast_section(forecast) if forecast else None,
        verdict=forecast.verdict if forecast else _test_input_dependence(features),
        placement_url=_render_placement(features),
        circuit=_build_circuit_section(features),
        agreement=_build_agreement_section(features, run),
        is_from_simulator=_is_from_simulator(features, run),
        program=_describe_program(features, run),
        job_history=describe_job_history(run) if run and run.is_billed else [],
        job_rows=build_job_rows(run) if run and run.is_billed else [],
        origin=format_feature_origin(features),
        truncation_notes=[] if forecast else forecast_text.describe_truncation(features),
        script=files[SCRIPT_FILE_NAME].decode(),
        file_urls={
            name: _to_data_url("application/octet-stream", content)
            for name, content in files.items()
        },
        versions=versions,
    )

    def render_page(png: bytes | None) -> str:
        """Return the page, with `png` as the forecast's figure."""
        return render_template(figure_url=png and _to_data_url("image/png", png))

    return render_page


def _build_forecast_section(result: Forecast) -> dict[str, object]:
    """Return the template's values for a forecast: its text and score rows."""
    return {
        "score_change_note": result.score_change_note,
        "lines": [*result.problem.data.notes, forecast_text.format_headline(result)],
        "conclusions": forecast_text.list_conclusions(
            result, include_verdict=False, include_job_history=False
        ),
        "scores": score_table.build_score_rows(result),
        "score_notes": score_table.list_score_notes(result),
        "valid_times": result.closed_loop and build_valid_time_rows(result.closed_loop),
    }


def _test_input_dependence(features: Features) -> Verdict | None:
    """Return the significance test of whether the sampled `features` depend on the run's inputs.

    Return None for exact values, too few rows, or inputs that vary as slowly as device drift.
    """
    try:
        return distinguish(features, features.program.inputs)
    except InputError:
        return None


def _render_placement(features: Features) -> str | None:
    """Return a data URL of the qubit layout figure, or None if the program has no device."""
    if not features.has_program or not features.program.device:
        return None
    chip = chip_map.build_chip_map(features.program)
    colors = {
        "used": chip_map.USED_COLOR,
        "unused": chip_map.UNUSED_COLOR,
        "faulty": chip_map.FAULTY_COLOR,
    }
    return _render_svg("chip.svg", chip=chip, positions=chip.positions.tolist(), colors=colors)


def _build_circuit_section(features: Features) -> dict[str, str] | None:
    """Return the template's values for the circuit of one step, or None for supplied features."""
    if not features.has_program:
        return None
    diagram = build_circuit_diagram(features.program)
    return {"caption": diagram.caption, "figure_url": _render_svg("circuit.svg", diagram=diagram)}


def _render_svg(template_name: str, **values: object) -> str:
    """Return the SVG template `template_name`, filled with `values`, as a data URL."""
    svg = _TEMPLATES.get_template(template_name).render(values)
    return _to_data_url("image/svg+xml", svg.encode())


def _is_from_simulator(features: Features, run: Run | None) -> bool:
    """Return whether a local simulator computed `features`, and not a remote backend."""
    if run is None:
        return features.measured is False
    return get_backend_class(run.manifest).is_simulated


def _build_agreement_section(features: Features, run: Run | None) -> dict[str, object] | None:
    """Return the template's values for the comparison of `features` with their simulation.

    Return None if the run has no device or too few rows for that comparison, or if it ran on a
    simulator, whose noise is that of the calibration by construction.
    """
    if not features.has_program or _is_from_simulator(features, run):
        return None
    from qrp_hw.statistics.goodness_of_fit import FIT_COLUMN_NOTES, build_fit_rows, compare
    from qrp_hw.visualization.figure_utils import encode_png, get_root_figure
    from qrp_hw.visualization.goodness_of_fit import plot_agreement

    try:
        agreement = compare(features)
    except InputError:
        return None
    png = encode_png(get_root_figure(plot_agreement(features, agreement)))
    figure_url = _to_data_url("image/png", png)
    return {
        "text": str(agreement),
        "rows": build_fit_rows(agreement),
        "notes": FIT_COLUMN_NOTES,
        "figure_url": figure_url,
    }


def _describe_program(features: Features, run: Run | None) -> dict[str, str]:
    """Return the rows of the "Program and cost" table, by heading.

    For a billed `run`, the job count and estimated cost are those of its submitted jobs.
    """
    if not features.has_program:
        return {}
    description = features.program.describe()
    if run and run.is_billed:  # the submitted jobs include the pilot and the controls
        description["jobs"] = f"{len(run.jobs):,}"
        description["cost"] = f"{compute_revised_estimate(run):,.1f} QPU seconds"
        first_cost = f"{run.first_estimated_seconds:,.1f} QPU seconds"
        if first_cost != description["cost"]:
            description["cost"] = f"{first_cost} at first, revised to {description['cost']}"
    return description


def _to_data_url(media_type: str, content: bytes) -> str:
    """Return a `data:` URL that contains `content` in Base64."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"
