"""Cases for forecasts, tasks, models, estimators, plans, tuning and sweeps."""

from functools import partial

import numpy as np
import pandas as pd

import qrp_hw
from regression_suite.cases.fixtures import build_pairs, draw_wave, load_fez, write_input
from regression_suite.encoding import select_members

TASK_OPTIONS = {
    "narma2": {"size": 100},
    "narma10": {"size": 100},
    "memory": {"size": 100, "delays": 2},
    "parity": {"size": 100, "delays": 1},
    "mackey-glass": {"size": 100},
    "channel": {"size": 10},
    "waves": {"size": 42},
    "tomography": {"size": 80},
    "purity": {"size": 42},
}
FORECAST_OPTIONS = {
    "default": {},
    "exact": {"shots": None, "horizon": 3, "transform": "log+diff", "coverage": 0.8},
    "seasonal": {"transform": "clip+season4", "lags": 1, "train": 60, "test_fraction": 0.25},
    "no-lags": {"lags": 0},
    "eigentasks": {"bases": "ZX", "eigentasks": True, "lags": 2, "controls": ["dephased"]},
    "refusal/horizon": {"horizon": 0},
    "refusal/transform": {"transform": "cube"},
}


def describe_forecast(result):
    members = select_members(result, "nmse predicted forecast scores qpu_seconds")
    return members | {"frame": result.to_frame(), "text": str(result)}


def describe_prediction(prediction):
    return select_members(prediction, "predicted interval forecast")


def run_series_forecast(data, reservoirs=None, **options):
    """Forecast `data` under the noise of Fez, and save the model."""
    if reservoirs is None:
        reservoirs = build_pairs()
    result = qrp_hw.forecast(data, reservoirs, **({"shots": 200} | options))
    result.model.save("model.json")
    return describe_forecast(result)


def run_task_forecast(name):
    task = qrp_hw.task(name, seed=1, **TASK_OPTIONS[name])
    if name in ("tomography", "purity"):
        return run_series_forecast(task, "quantum-inputs", count=2)
    return run_series_forecast(task)


def run_multicolumn_forecast():
    wave = draw_wave()
    frame = pd.DataFrame({"a": wave, "b": np.roll(wave, 3) ** 2, "c": np.cumsum(wave)})
    return run_series_forecast(qrp_hw.Series.of(frame, ["a", "c"]), lags=2)


def run_labelled_file_forecast(layout):
    lines = []
    if layout == "long":
        lines.append("id,step,x,kind")
    for index in range(42):
        label = ("slow", "fast")[index % 2]
        values = np.sin(np.arange(8 + index % 5) * (0.5 + index % 2) + index / 30).round(3)
        if layout == "long":
            lines += [f"s{index},{step},{value},{label}" for step, value in enumerate(values)]
        else:
            lines.append(",".join([str(index % 2), *map(str, values[:8])]))
    path = write_input("labelled.csv", "\n".join(lines))
    if layout == "long":
        return run_series_forecast(qrp_hw.read_task(path, "kind", sequence="id"))
    return run_series_forecast(qrp_hw.read_task(path, 1, layout="wide", classes=True))


def apply_saved_model():
    wave = draw_wave(400)
    run_series_forecast(wave[:90], horizon=2, lags=2)
    model = qrp_hw.Model.load("model.json")
    return {
        "washout": model.washout,
        "continued": describe_prediction(model.predict()),
        "following": describe_prediction(model.predict(wave[90:100], follows=True)),
        "separate": describe_prediction(model.predict(wave[90:], shots=None)),
        "generated": model.generate(5),
    }


def fit_and_apply_estimator(estimator_type, **options):
    wave = draw_wave(71)
    inputs = wave[:-1, None]
    targets = wave[1:]
    if estimator_type is qrp_hw.ReservoirClassifier:
        inputs = np.stack([np.roll(wave, shift)[:6, None] for shift in range(70)])
        targets = inputs.mean(axis=(1, 2)) > 3
    estimator = estimator_type(build_pairs(), **options).fit(inputs[:60], targets[:60])
    if estimator_type is qrp_hw.ReservoirTransformer:
        return [estimator.transform(inputs[60:65]), estimator.transform(inputs[65:])]
    return [estimator.predict(inputs[60:65]), estimator.predict(inputs[65:])]


def plan_forecast(**options):
    plan = qrp_hw.plan(draw_wave(), build_pairs(), lags=2, **options)
    return {"frame": plan.to_frame(), "text": str(plan)}


def tune_reservoirs():
    # The search is reproducible only if it ends before its timeout.
    task = qrp_hw.task("parity", size=100, delays=1)
    tuned = qrp_hw.tune(
        task, build_pairs(1), device=load_fez(), count=1, accessible=1, hidden=1, minutes=600
    )
    qrp_hw.save_spec(tuned.spec, "tuned.toml")
    return {"text": str(tuned)}


def run_grid_sweep():
    reservoirs = {"pairs": build_pairs()}
    noise = ["ideal", "damping:0.05:layer"]
    return qrp_hw.sweep(reservoirs, noise, [100], "narma2:size=100", store="grid", workers=1)


def list_cases():
    for name, options in FORECAST_OPTIONS.items():
        yield f"forecast/{name}", partial(run_series_forecast, draw_wave(), **options)
    yield "forecast/several-columns", run_multicolumn_forecast
    yield "forecast/refusal/short-series", partial(run_series_forecast, draw_wave(10))
    for name in TASK_OPTIONS:
        yield f"task/{name}", partial(run_task_forecast, name)
    for layout in ("long", "wide"):
        yield f"task/file-{layout}", partial(run_labelled_file_forecast, layout)
    yield "task/refusal/unknown", partial(qrp_hw.task, "unknown")
    yield "model/saved", apply_saved_model
    yield (
        "estimator/transformer",
        partial(fit_and_apply_estimator, qrp_hw.ReservoirTransformer, carry=True),
    )
    yield (
        "estimator/regressor",
        partial(fit_and_apply_estimator, qrp_hw.ReservoirRegressor, shots=100),
    )
    yield (
        "estimator/tabular",
        partial(fit_and_apply_estimator, qrp_hw.ReservoirRegressor, tabular=True),
    )
    yield "estimator/classifier", partial(fit_and_apply_estimator, qrp_hw.ReservoirClassifier)
    yield "plan/target", partial(plan_forecast, nmse=0.1)
    yield "plan/budget", partial(plan_forecast, seconds=10, bases="Z")
    yield "tune/parity", tune_reservoirs
    yield "sweep/noise", run_grid_sweep
