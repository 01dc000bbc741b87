"""Call IBM's service, with retries, timeouts, and error messages that contain no secrets."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from importlib import import_module
from itertools import count
from types import ModuleType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tenacity import (
    RetryCallState,
    Retrying,
    retry_base,
    retry_if_exception,
    stop_after_attempt,
    wait_chain,
    wait_fixed,
    wait_none,
)

from qrp_hw.exceptions import InputError, RunError

if TYPE_CHECKING:
    from qiskit_ibm_runtime import QiskitRuntimeService

RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8, 15, 30)
TIMEOUT_SECONDS = 300.0  # for the first attempt; attempt n gets n times as long
UNAUTHORIZED = 401
_PERMANENT_STATUSES = (400, 403, 404, 409, 413, 422)
log = logging.getLogger("qrp_hw")


class ServiceError(RunError):
    """A call to the service failed.

    Attributes:
        cause: The message without the remedy.
        status: The HTTP status, if there was a response.
        is_permanent: Whether the service rejected the request, so that a retry cannot succeed.
    """

    def __init__(self, cause: str, remedy: str, *, status: int | None) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause
        self.status = status
        self.is_permanent = status in _PERMANENT_STATUSES


def import_runtime() -> ModuleType:
    """Import and return `qiskit_ibm_runtime`, or raise `InputError` if it is not installed."""
    try:
        return import_module("qiskit_ibm_runtime")
    except ImportError:
        raise InputError(
            "This needs IBM's client. In qrp-hw's directory, run: pip install '.[ibm]'"
        ) from None


def connect_service() -> QiskitRuntimeService:
    """Sign in with the user's saved account or environment variables, and return the service."""
    runtime = import_runtime()
    accounts = import_module("qiskit_ibm_runtime.accounts")

    def create_service() -> QiskitRuntimeService:
        """Construct the service, or raise `InputError` if no account is configured."""
        try:
            return runtime.QiskitRuntimeService()
        except accounts.AccountNotFoundError:
            raise InputError(
                "There is no IBM Quantum account here. Save one with "
                "QiskitRuntimeService.save_account(token=..., instance=...), or set "
                "QISKIT_IBM_TOKEN, QISKIT_IBM_INSTANCE and QISKIT_IBM_CHANNEL=ibm_quantum_platform."
            ) from None

    try:
        return call_with_retry(
            create_service, "sign in to IBM Quantum", retry_delays=RETRY_DELAYS_SECONDS[:2]
        )
    except ServiceError as error:
        remedy = "Check the account's API key and instance, and the network."
        raise RunError(f"{error.cause} {remedy}") from None


def build_retrying(
    delays: Sequence[float],
    retry: retry_base,
    before_sleep: Callable[[RetryCallState], None] | None = None,
) -> Retrying:
    """Return a policy that retries after each of `delays`, in seconds, while `retry` holds.

    After the last attempt it returns that attempt's result, or raises its exception.

    `before_sleep` is called before each delay.
    """
    return Retrying(
        retry=retry,
        stop=stop_after_attempt(len(delays) + 1),
        wait=wait_chain(*map(wait_fixed, delays), wait_none()),
        before_sleep=before_sleep,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )


def call_with_retry[T](
    function: Callable[[], T],
    action: str,
    service: QiskitRuntimeService | None = None,
    retry_delays: Sequence[float] | None = None,
) -> T:
    """Return the result of an idempotent call to the client, with retries and a timeout.

    Args:
        function: Makes the call.
        action: The action, to complete "Could not ..." in messages.
        service: The service whose secrets are removed from messages.
        retry_delays: The seconds before each retry. None means `RETRY_DELAYS_SECONDS`.
    """
    timeouts = count(TIMEOUT_SECONDS, TIMEOUT_SECONDS)

    def call_with_timeout() -> T:
        """Call `function` once, with a longer timeout than the previous attempt had."""
        return _call_in_thread(next(timeouts), function)

    def log_retry(state: RetryCallState) -> None:
        """Log the failed action and the delay before its next attempt."""
        log.info("Could not %s; trying again in %g s.", action, state.upcoming_sleep)

    delays = RETRY_DELAYS_SECONDS if retry_delays is None else retry_delays
    retrying = build_retrying(delays, retry_if_exception(_is_transient), log_retry)
    return retrying(call_once, call_with_timeout, action, service)


def call_once[T](
    function: Callable[[], T], action: str, service: QiskitRuntimeService | None = None
) -> T:
    """Return `function()`, with no retry and no timeout, and with its warnings suppressed.

    A submission needs this, since it must be neither repeated nor abandoned. `action` completes
    "Could not ..." in the error message, from which the secrets of `service` are removed.

    Raises:
        ServiceError: If the client raises anything but an `InputError`.
    """
    try:
        # The client warns of the status and the allowance, which we check ourselves.
        with warnings.catch_warnings(action="ignore"):
            return function()
    except InputError:
        raise
    except Exception as error:  # the client raises a dozen unrelated types
        status = _get_http_status(error)
        cause = redact_secrets(f"{error}" or type(error).__name__, service)
    remedy = "Check the network and IBM's status page."
    if status in _PERMANENT_STATUSES:
        remedy = "Correct the request; a retry would fail too."
    elif status == UNAUTHORIZED:
        remedy = "Check the account's API key."
    # Raised out here so that the client's exception, which holds the request, is not attached.
    raise ServiceError(f"Could not {action}: {cause.rstrip('.')}.", remedy, status=status)


def is_unauthorized(error: BaseException) -> bool:
    """Return whether `error` is a `ServiceError` for HTTP 401, such as an expired token."""
    return isinstance(error, ServiceError) and error.status == UNAUTHORIZED


def _is_transient(error: BaseException) -> bool:
    """Return whether `error` is a `ServiceError` that a retry with the same token may resolve."""
    return isinstance(error, ServiceError) and not error.is_permanent and not is_unauthorized(error)


def _call_in_thread[T](timeout_seconds: float, function: Callable[[], T]) -> T:
    """Return `function()` from a daemon thread, or raise `TimeoutError` after `timeout_seconds`.

    The client has no timeout for a dead connection, such as after a laptop resumes from sleep.
    """
    future: Future[T] = Future()

    def resolve_future() -> None:
        """Call `function`, and store its result or exception in `future`."""
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(resolve_future,), daemon=True)
    thread.start()
    thread.join(timeout_seconds)
    if not future.done():
        raise TimeoutError(f"there was no response in {timeout_seconds:g} s")
    return future.result()


def redact_secrets(text: str, service: QiskitRuntimeService | None = None) -> str:
    """Return `text` on one line of up to 400 characters, with API keys and tokens as "***"."""
    account = {}
    if service is not None and hasattr(service, "active_account"):
        account = service.active_account()
    for secret in (account.get("token"), os.environ.get("QISKIT_IBM_TOKEN")):
        if secret:
            text = text.replace(secret, "***")
    # Any long word may be a secret: IBM's keys have 44 characters, and access tokens many more.
    text = re.sub(r"[\w-]{40,}(\.[\w-]+)*", "***", text)
    words = text.strip("'\"").split()
    return " ".join(words)[:400]


def is_ibm_service(service: QiskitRuntimeService | None) -> bool:
    """Return whether `service` is hosted at ibm.com, so that its results come from hardware."""
    if not isinstance(service, import_runtime().QiskitRuntimeService):
        return False
    host = urlsplit(service.active_account().get("url") or "").hostname or "cloud.ibm.com"
    return host == "ibm.com" or host.endswith(".ibm.com")


def _get_http_status(error: BaseException | None) -> int | None:
    """Return the first HTTP status in the chain of `error` and its causes, or None."""
    # The client keeps the status only on the exception that its own exception replaces.
    while error is not None:
        if type(error).__name__ == "IBMNotAuthorizedError":
            return UNAUTHORIZED
        status = getattr(error, "status_code", None)
        if isinstance(status, int) and status > 0:
            return status
        error = error.__cause__ or error.__context__
    return None
