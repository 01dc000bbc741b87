"""Find a device, and check that it can take a program now."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from qiskit import QuantumCircuit
from tenacity import retry_if_result

from qrp_hw.backends.ibm import client
from qrp_hw.backends.ibm.client import call_with_retry, connect_service, import_runtime
from qrp_hw.devices.calibration import Calibration
from qrp_hw.exceptions import InputError, RunError
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.reservoirs.gates import expand_composite_gates
from qrp_hw.utils.serialization import list_bundled_files

if TYPE_CHECKING:
    from qiskit.providers import BackendV2
    from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService

LEAST_BUSY = "least_busy"
ACTIVE = "active"  # the status of a device that is running jobs


def fetch_backend(
    service: QiskitRuntimeService, name: str, *, fractional: bool = False
) -> IBMBackend:
    """Return the account's device `name`, with or without "ibm_", or the least busy one.

    With `fractional`, its target includes fractional gates if the device has them.
    """
    device_name = _resolve_device_name(service, name)

    def load_backend() -> IBMBackend:
        """Request the device's configuration once, or raise `ConnectionError` if it is unlisted."""
        # `backends`, unlike `backend`, accepts a device that turns out to have no fractional gates.
        backends = service.backends(device_name, use_fractional_gates=fractional)
        if not backends:
            service.usage()  # raises if the token has expired
            raise ConnectionError("IBM did not list it")
        return backends[0]

    return call_with_retry(load_backend, f"read the configuration of {device_name}", service)


def _resolve_device_name(service: QiskitRuntimeService, name: str) -> str:
    """Return the full name of the device `name`. "least_busy" selects among those with reset."""

    def find_device() -> str | list[str]:
        """Return the matching device's name, or the list of all names if none matches."""
        backends = service.backends()
        names = [backend.name for backend in backends]
        if name == LEAST_BUSY:
            if (least_busy_name := _find_least_busy_name(backends)) is not None:
                return least_busy_name
        else:
            for full_name in (name, f"ibm_{name}"):
                if full_name in names:
                    return full_name
        # The client omits a device that it fails to read, and suppresses the error. This call
        # raises if the cause is an expired token.
        service.usage()
        if not names:
            raise ConnectionError("IBM listed no devices for this account")
        return names

    # A later listing may have a device that this one omits.
    is_missing = retry_if_result(lambda result: isinstance(result, list))
    retrying = client.build_retrying(client.RETRY_DELAYS_SECONDS[:3], is_missing)
    result = retrying(call_with_retry, find_device, "list IBM's devices", service)
    if isinstance(result, str):
        return result
    if name == LEAST_BUSY:
        raise RunError("No device with reset is available to this account now. Try later.")
    raise RunError(
        f"This account has no device {name!r} now. It has: {', '.join(result)}. Name one of "
        "those, or try again if yours should be among them."
    )


def _find_least_busy_name(backends: Sequence[IBMBackend]) -> str | None:
    """Return the operational device with reset and the fewest pending jobs, or None.

    A paused device is selected only if no such device is active.
    """
    candidates = []
    for backend in backends:
        status = backend.status()
        if status.operational and "reset" in backend.target:
            candidates.append((status.status_msg != ACTIVE, status.pending_jobs, backend.name))
    return min(candidates)[-1] if candidates else None


def find_calibration(
    name: str, *, fractional: bool, reset_error: float | None
) -> tuple[Calibration, bool]:
    """Return the calibration of a snapshot, file, live device ("ibm_...") or fake backend `name`.

    The second result is True if it was read from a backend, and False for a snapshot or file.

    `fractional` includes a live device's fractional gates. `reset_error` is the reset error
    probability for a backend that reports none. If it is None, that error is assumed.

    Raises:
        InputError: If `name` is unknown, or `fractional` is set for a fake backend.
    """
    lowercase_name = name.lower()
    snapshot_names = list_bundled_files("calibration")
    if lowercase_name in snapshot_names or Path(name).suffix or Path(name).is_file():
        return Calibration.load(name), False
    if lowercase_name.startswith("ibm_"):
        service = connect_service()
        backend = fetch_backend(service, lowercase_name, fractional=fractional)
        return fetch_calibration(backend, service, reset_error), True
    backend_class = _find_fake_backend_class(lowercase_name)
    if backend_class is None:
        raise InputError(
            f"There is no fake backend or snapshot {name!r}. Name a live device (ibm_fez), a fake "
            f"one (fake_fez), a file, or one of: {', '.join(snapshot_names)}."
        )
    if fractional:
        raise InputError("Fake backends have no fractional gates. Name a live device.")
    return Calibration.from_backend(backend_class(), reset_error=reset_error), True


def _find_fake_backend_class(name: str) -> type[BackendV2] | None:
    """Return the client's fake backend class for a lowercase `name`, such as "fake_fez"."""
    import_runtime()  # raises if the client is not installed
    fake_provider = import_module("qiskit_ibm_runtime.fake_provider")
    expected_name = f"fake{name.removeprefix('fake').strip('_')}"
    for class_name, backend_class in vars(fake_provider).items():
        if class_name.lower() in (expected_name, f"{expected_name}v2"):
            return backend_class
    return None


def fetch_calibration(
    backend: BackendV2, service: QiskitRuntimeService | None, reset_error: float | None = None
) -> Calibration:
    """Return the current calibration of `backend`. `service` is None for a fake backend.

    `reset_error` is the reset error probability if the backend reports none. None means assumed.
    """

    def read_calibration() -> Calibration:
        """Refresh a live backend's properties, and convert them to a `Calibration`."""
        if service is not None:
            backend.refresh()
        return Calibration.from_backend(backend, reset_error=reset_error)

    return call_with_retry(read_calibration, f"read the calibration of {backend.name}", service)


def require_operational(backend: IBMBackend, service: QiskitRuntimeService) -> str:
    """Return the status of `backend`, such as "active", or raise `RunError` if it is offline.

    A device that is operational but not active is paused: it accepts jobs and runs them later.
    """
    status = call_with_retry(backend.status, f"read the status of {backend.name}", service)
    if not status.operational:
        raise RunError(
            f"{backend.name} is not taking jobs now: its status is {status.status_msg!r}. Nothing "
            "more was sent. Try again later, or choose another device."
        )
    return status.status_msg


def require_working_qubits(program: Program, calibration: Calibration) -> None:
    """Raise `RunError` if `program` uses a qubit or instruction that is faulty in `calibration`.

    A resumed run keeps its qubits, and the client would submit it to faulty ones without a warning.
    """
    circuit = program.step_circuit()
    for name, qubits in _iterate_instructions(circuit, range(circuit.num_qubits)):
        if name in ("barrier", "delay"):
            continue
        is_supported = qubits in calibration.instruction_table.get(name, {})
        if not is_supported or any(calibration.qubits[qubit].faulty for qubit in qubits):
            raise RunError(
                f"A run cannot move to other qubits, and {name} on {list(qubits)} of "
                f"{calibration.name} no longer works. Its finished jobs stay usable. Resume after "
                "the next calibration, or start a new run with another seed."
            )


def _iterate_instructions(
    circuit: QuantumCircuit, physical: Sequence[int]
) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and the `physical` qubits of each instruction, also within conditionals."""
    for instruction in circuit.data:
        qubits = tuple(physical[circuit.find_bit(qubit).index] for qubit in instruction.qubits)
        if instruction.is_control_flow():
            for block in instruction.operation.blocks:
                yield from _iterate_instructions(block, qubits)
        else:
            yield instruction.name, qubits


def require_conditional_support(program: Program, backend: BackendV2) -> None:
    """Raise `InputError` if `program` has a conditional, and `backend` runs no dynamic circuits."""
    if "if_else" not in backend.target and program.step_circuit().has_control_flow_op():
        raise InputError(
            f"{backend.name} has no if_else, so it cannot run a step with an if_test, and nothing "
            "was sent. Choose a device with dynamic circuits."
        )


def has_fractional_gates(program: Program) -> bool:
    """Return whether `program` was compiled for a target with RX or RZZ gates."""
    return not {"rx", "rzz"}.isdisjoint(program.costs.device.gates)


def has_rzz_gate(request: Request) -> bool:
    """Return whether a reservoir of `request` has an RZZ gate, which calls for fractional gates."""
    for observables in request.observable_sets:
        gates = expand_composite_gates(observables.reservoir.list_gates())
        if any(gate.name == "rzz" for gate in gates):
            return True
    return False
