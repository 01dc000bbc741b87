import pytest


@pytest.fixture(autouse=True)
def use_small_echo_state_network(small_echo_state_network):
    """Apply `small_echo_state_network` to every test in this directory."""
