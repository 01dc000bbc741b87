"""Stored keys stay the same when Python attributes are renamed.

If a test here fails after a rename, keep the stored key with `Field(alias=...)`. Change an expected
value only to add an optional key.
"""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import qrp_hw
from qrp_hw.devices.added_noise import NoiseRecord
from qrp_hw.devices.calibration_records import (
    InstructionCalibration,
    NoiseStrength,
    QubitCalibration,
)
from qrp_hw.forecasting.persistence import ForecastConfig
from qrp_hw.forecasting.stored_estimator import EstimatorRecord, StoredEstimator
from qrp_hw.forecasting.stored_products import StoredProducts
from qrp_hw.learning.prepared_dataset import Preprocessor
from qrp_hw.learning.transforms import Scaling, Transform
from qrp_hw.reports.saved_report import SavedReport
from qrp_hw.reservoirs import spec_schema
from qrp_hw.storage import device_history, schema
from qrp_hw.storage.hashing import encode_placement
from qrp_hw.storage.linked_runs import RunLink
from qrp_hw.sweeps import cache, config
from qrp_hw.utils.serialization import ExtensibleModel, StrictModel

ENCODING_KEYS = "count encoding channels scale offset layers virtual_nodes reset decoupled"
STORED_KEYS = {
    ExtensibleModel: "",
    schema.RunRecord: "",
    # A result directory
    RunLink: "key created path relative_path forecast_id",
    SavedReport: "source_digest page",
    # run.json
    schema.Manifest: (
        "key created backend description device measured has_noise_model added_noise control "
        "dephasing_axes "
        "asked protocol overlap seed labels steps fingerprint copies shadows mitigation shots "
        "shape columns stretches limits rep_delay pause replaced_options earlier_pauses "
        "is_pause_fixed files versions max_seconds first_estimates pilot controls played_lengths "
        "first_output_step last_job_number"
    ),
    NoiseRecord: "ptm after qubits",
    schema.StepRecord: "reservoir bases qubits misread prepared",
    schema.Basis: "qubits letters",
    schema.LimitsRecord: (
        "executions instructions seconds rz sx two_qubit result_bits stretch_operations "
        "measurements circuits shots resets payload_bytes broadcasts"
    ),
    schema.FileReference: "name sha256",
    schema.JobOptions: "limits rep_delay",
    schema.FirstEstimate: "shots steps seconds",
    schema.EarlierPause: "pause last_job_number steps",
    # jobs/N.json
    schema.Job: (
        "number state parts pubs sha256 tag id batch copies estimate limit pilot sent calibrated "
        "circuits reason failure size rep_delay trial round is_handled truncation_error "
        "fitted_pairs"
    ),
    schema.RemoteJob: "status billed sha256",
    schema.JobSizeRecord: (
        "circuits shots measurements resets result_bits payload_bytes rep_delay pause"
    ),
    # The history of a device's jobs
    device_history.DeviceHistory: "outcomes",
    device_history.JobOutcome: "size failure sent",
    # forecast.json
    ForecastConfig: (
        "series task options readout out controls is_transform_automatic submitted run_key "
        "run_created estimator"
    ),
    # model.json
    qrp_hw.Model: (
        "coding spec bases observables weights intercept products estimator half_widths coverage "
        "washout history shots backend measured device added_noise qubits copies pause mitigation "
        "earlier_history has_full_history valid_steps"
    ),
    StoredProducts: "factor_weights factor_intercept factor_bounds weights output_bounds",
    EstimatorRecord: "description definition obstacle",
    StoredEstimator: (
        "description definition obstacle classes lags steps feature_count output_count arrays"
    ),
    Preprocessor: "columns named scaling targets horizon metric spreads classes ordered pooled",
    Scaling: "transform knee low width unit",
    Transform: "log compress order season detrend clip increment",
    # Calibration snapshots
    qrp_hw.Calibration: (
        "name origin date dt rep_delay timing strength coordinates qubits instructions zz "
        "zz_provenance continuous_zz rep_delay_range retired compensation measured_layouts "
        "has_simulated_measurements unreported"
    ),
    QubitCalibration: (
        "t1 t2 read_1_for_0 read_0_for_1 reset_error faulty double_reset_error t1_reading "
        "t2_reading detuning reset_error_from_1 t2_idle measurement_phase echo_phase provenance"
    ),
    NoiseStrength: (
        "gates relaxation idle measurement reset static detuning zz measurement_phase dephasing "
        "reset_memory crosstalk"
    ),
    # Specs
    spec_schema.SpecFile: "version description readout reservoir",
    spec_schema.ReadoutHints: "bases observables lags transform",
    spec_schema.CircuitEntry: (
        "n_qubits accessible channels encoding step initial_state decoupled virtual_nodes reset "
        "feedback physical_qubits"
    ),
    spec_schema.GateEntry: (
        "gate qubits params matrix parts unit label bit operators bits values then else"
    ),
    spec_schema.ComplexMatrix: "real imag",
    spec_schema.GeneratedEntry: ENCODING_KEYS,
    spec_schema.QasmEntry: f"{ENCODING_KEYS} qasm accessible feedback",
    spec_schema.FamilyEntry: (
        f"{ENCODING_KEYS} family n_accessible n_hidden seed depth dt slices order coupling "
        "field_x field_z disorder graph coupling_axis coupling_spread"
    ),
    spec_schema.LatticeEntry: (
        "family device count seed n_qubits depth coupling channels decoupled virtual_nodes reset"
    ),
    # Sweeps
    config._GridFile: "version reservoirs noise shots tasks seeds options",
    config._SeriesFileEntry: "file column fill time_column missing",
    cache._CellResult: "rows",
}


def list_subclasses(base_class):
    """Return the direct and indirect subclasses of `base_class`."""
    subclasses = []
    for subclass in base_class.__subclasses__():
        subclasses += [subclass, *list_subclasses(subclass)]
    return subclasses


@pytest.mark.parametrize("model_type", STORED_KEYS, ids=lambda model_type: model_type.__name__)
def test_schema_has_its_stored_keys(model_type):
    model_type.model_rebuild()
    keys = [field.alias or name for name, field in model_type.model_fields.items()]
    assert keys == STORED_KEYS[model_type].split()


def test_every_schema_has_expected_keys():
    package_directory = Path(qrp_hw.__file__).parent
    for path in package_directory.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "StrictModel" in source or "RunRecord" in source:
            module_path = path.relative_to(package_directory.parent).with_suffix("")
            import_module(".".join(module_path.parts))
    schemas = {
        model_type
        for model_type in list_subclasses(StrictModel)
        if model_type.__module__.startswith("qrp_hw.")
    }
    assert schemas == set(STORED_KEYS)


def test_tuples_keep_their_stored_order():
    shot_range = schema.StoredShotRange(
        series=0, start=1, output_start=2, stop=3, basis=4, first_shot=5, shots=6
    )
    assert list(shot_range) == [0, 1, 2, 3, 4, 5, 6]
    assert list(InstructionCalibration(qubits=(0,), duration=1, error=0.5)) == [(0,), 1, 0.5]


def test_placement_has_its_hashed_keys():
    placement = qrp_hw.Placement(qubits=[np.array([3, 4]), None], gap=1, spread=False, copies=2)
    expected = {"qubits": [[3, 4], None], "gap": 1, "spread": False, "copies": 2}
    assert json.dumps(encode_placement(placement)) == json.dumps(expected)
    assert encode_placement(None) == {"qubits": None, "gap": 0, "spread": True, "copies": 1}


def test_snapshot_rejects_attribute_name_as_key(tmp_path):
    path = tmp_path / "snapshot.json"
    text = qrp_hw.Calibration.load("fez").to_snapshot_json()
    path.write_text(text.replace("read_1_for_0", "prob_meas1_prep0"), encoding="utf-8")
    with pytest.raises(qrp_hw.InputError, match="read_1_for_0"):
        qrp_hw.Calibration.load(path)


def test_copy_with_rejects_stored_key_as_field_name():
    job = schema.Job(number=1, state="planned", shot_ranges=[])
    with pytest.raises(TypeError, match="parts"):
        job.copy_with(parts=[])
