"""Rebuild a backend from a stored run, or from the description that a model or result keeps."""

from qrp_hw.backends.aer import Aer
from qrp_hw.backends.base import BACKEND_CLASSES, Backend
from qrp_hw.backends.simulated import NOISE_MODEL_LABEL, Simulated
from qrp_hw.backends.simulator import Simulator
from qrp_hw.exceptions import InputError
from qrp_hw.storage.schema import Manifest
from qrp_hw.storage.stored_run import StoredRun


def get_backend_class(manifest: Manifest) -> type[Backend]:
    """Return the class of a run's backend, or `Backend` if this process has not defined it.

    A run's stored shots therefore stay readable without the code that took them.
    """
    match manifest.backend:
        case Simulator.kind:
            return Simulator
        case Aer.kind:
            return Aer
        case "IBM":
            from qrp_hw.backends.ibm.backend import IBM

            return IBM
        case "SamplerBackend":
            from qrp_hw.backends.sampler.backend import SamplerBackend

            return SamplerBackend
        case kind:
            return BACKEND_CLASSES.get(kind, Backend)


def restore_backend(run: StoredRun) -> Backend:
    """Rebuild the backend of `run`.

    Raises:
        InputError: If this process has not defined the backend's class.
    """
    backend_class = get_backend_class(run.manifest)
    if backend_class is Backend:
        raise InputError(
            f"The run in {run.directory.path} needs a Backend with kind={run.manifest.backend!r}, "
            "and no such class is defined. Import its module, and open the run with Run.load."
        )
    return backend_class.from_stored_run(run)


def get_simulator_class(description: str) -> type[Simulated]:
    """Return `Aer` if the backend `description` starts with "Aer", or else `Simulator`.

    `description` is the value of `Features.backend`. It is all that a stored model records of its
    backend, so this function and `describes_noise_model` parse it.
    """
    return Aer if description.startswith(Aer.kind) else Simulator


def describes_noise_model(description: str) -> bool:
    """Return whether the backend with `description` had a noise model, which is never stored."""
    return description.partition("(")[2].startswith(
        (f"{NOISE_MODEL_LABEL})", f"{NOISE_MODEL_LABEL},")
    )
