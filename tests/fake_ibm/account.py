"""The fake server's only account, and the environment that points IBM's client at it."""

import base64
import json
import os
import sys
import time
from pathlib import Path

# The stored runs in tests/formats depend on the account's identifiers.
API_KEY = "standin-api-key-c0ffee-never-write-me-down"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/standin:standin::"
PLAN = "standin-plan"

# The client builds a new hostname from an account's URL, unless the URL contains this word.
API_PREFIX = "/experimental"

_ACCOUNT_VARIABLE_PREFIXES = (
    "QISKIT_IBM_",
    "QISKIT_FUNCTIONS_",
    "IAM_URL",
    "GLOBAL_SEARCH_",
    "GLOBAL_CATALOG_",
    "IBM_CREDENTIALS_FILE",
    "VCAP_SERVICES",
)


def build_environment(url, api_key, directory):
    """Return environment variables with which `QiskitRuntimeService()` connects only to `url`.

    This creates an empty home directory under `directory`.
    """
    home = Path(directory).resolve() / "home"
    home.mkdir(parents=True, exist_ok=True)
    # A credentials file in the working directory would override the two GLOBAL_ variables.
    credentials = home / "empty.env"
    credentials.touch()
    proxies = {"http_proxy": "", "https_proxy": "", "all_proxy": "", "no_proxy": "*"}
    return {
        **_build_home_variables(home),
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        "IAM_URL": url,
        "GLOBAL_SEARCH_URL": url,
        "GLOBAL_CATALOG_URL": f"{url}/catalog",
        "IBM_CREDENTIALS_FILE": str(credentials),
        "QISKIT_IBM_CHANNEL": "ibm_quantum_platform",
        "QISKIT_IBM_INSTANCE": INSTANCE,
        "QISKIT_IBM_TOKEN": api_key,
        "QISKIT_IBM_URL": url + API_PREFIX,
        # Otherwise the client inspects the whole call stack on every request, which is slow.
        "USAGE_DATA_OPT_OUT": "True",
    }


def hide_real_account(monkeypatch, home):
    """Unset the IBM variables and use `home` as home directory, to hide any saved account."""
    for name in list(os.environ):
        if name.startswith(_ACCOUNT_VARIABLE_PREFIXES):
            monkeypatch.delenv(name)
    for name, value in _build_home_variables(Path(home)).items():
        monkeypatch.setenv(name, value)
    # The client computes this path on import, so a later change of HOME has no effect on it.
    if management := sys.modules.get("qiskit_ibm_runtime.accounts.management"):
        account_path = Path(home, ".qiskit", "qiskit-ibm.json")
        monkeypatch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", str(account_path))


def _build_home_variables(home):
    """Return the environment variables that put all per-user directories under `home`."""
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "XDG_DATA_HOME": str(home / ".local" / "share"),
        "XDG_STATE_HOME": str(home / ".local" / "state"),
    }


def create_access_token(serial_number):
    """Return a JSON web token valid for an hour. The client reads its dates, not its signature."""
    now = int(time.time())
    header = {"alg": "RS256", "typ": "JWT"}
    claims = {"iat": now, "exp": now + 3600, "jti": str(serial_number)}
    signature = 0
    segments = [
        base64.urlsafe_b64encode(json.dumps(part).encode()) for part in (header, claims, signature)
    ]
    return ".".join(segment.decode().rstrip("=") for segment in segments)


def describe_instances():
    """Return the response to the client's search for the account's instances."""
    instance = {
        "crn": INSTANCE,
        "name": "standin",
        "service_plan_unique_id": PLAN,
        "tags": [],
        "doc": {"extensions": {"standin": True}},
    }
    return {"items": [instance]}


def describe_plan():
    """Return the catalog entry of the instance's plan."""
    return {
        "overview_ui": {"en": {"display_name": "open"}},
        "metadata": {"pricing": {"type": "free"}},
    }
