"""Fixtures that all tests share."""

import os
from pathlib import Path

import pytest
import pytest_socket

# The test processes share the cores, and idle BLAS threads would busy-wait on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def _isolate_ibm_account(tmp_path_factory):
    """Use an empty home directory and no IBM variables, so that no test can spend QPU time."""
    from fake_ibm.account import hide_real_account

    with pytest.MonkeyPatch.context() as patch:
        # Matplotlib would otherwise index the fonts again for every new home directory.
        if "MPLCONFIGDIR" not in os.environ:
            patch.setenv("MPLCONFIGDIR", str(Path.home() / ".cache" / "matplotlib"))
        hide_real_account(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True, scope="session")
def _use_temporary_cache(tmp_path_factory):
    """Give all workers of one pytest run the same temporary content cache."""
    run_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_directory = run_directory.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QRP_HW_CACHE", str(run_directory / "content_cache"))
        yield


@pytest.fixture
def disabled_cache(monkeypatch):
    """Disable the content cache, for a test that patches or observes a cached computation."""
    monkeypatch.setenv("QRP_HW_CACHE", "off")


@pytest.fixture
def fake_ibm_server(monkeypatch, tmp_path_factory):
    """A running `FakeRuntimeServer`, to which a default `QiskitRuntimeService()` connects."""
    from fake_ibm import FakeRuntimeServer

    pytest_socket.enable_socket()
    with FakeRuntimeServer() as server:
        pytest_socket.socket_allow_hosts(["127.0.0.1"], allow_unix_socket=True)
        server.apply_environment(monkeypatch, tmp_path_factory.mktemp("fake_ibm_server"))
        yield server


@pytest.fixture
def instant_retries(monkeypatch):
    """Skip the up to 15 s that IBM's client sleeps between its own retries of a request."""
    monkeypatch.setattr("urllib3.util.retry.Retry.get_backoff_time", lambda self: 0)


@pytest.fixture
def server_without_delays(fake_ibm_server, instant_retries, monkeypatch, tmp_path):
    """`fake_ibm_server` without retry delays, polling delays or a submission rate limit.

    The working directory is `tmp_path`.
    """
    from fake_ibm.retry_delays import disable_retry_delays

    monkeypatch.chdir(tmp_path)
    disable_retry_delays(monkeypatch.setattr)
    fake_ibm_server.max_submissions = None
    return fake_ibm_server


@pytest.fixture
def small_echo_state_network(monkeypatch):
    """Reduce the `esn` baseline to 40 units, so that forecasts finish quickly."""
    monkeypatch.setattr("qrp_hw.learning.baselines.ESN_UNITS", 40)
