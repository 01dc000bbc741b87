"""A request has the run key that commit 7b3f630 gave it, so that it finds its stored run."""

import json

import pytest
from formats.released_calls import FIXTURE_DIRECTORY, build_key_requests, compute_run_key

RELEASED_KEYS = json.loads((FIXTURE_DIRECTORY / "run-keys.json").read_text())


@pytest.mark.parametrize("name", RELEASED_KEYS)
def test_run_key_equals_released_key(name, tmp_path):
    request = build_key_requests()[name]
    assert compute_run_key(request, tmp_path) == RELEASED_KEYS[name]
