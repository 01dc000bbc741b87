"""The disk cache: hits, invalidation, damaged files and eviction."""

import os
import time

import numpy as np
import pytest

from qrp_hw.exceptions import TooLargeError
from qrp_hw.utils import content_cache
from qrp_hw.utils.content_cache import compute_environment_digest, load_or_compute
from qrp_hw.utils.memory import require_memory


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("QRP_HW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(content_cache, "compute_environment_digest", lambda: "environment")
    return tmp_path / "cache"


def is_cache_hit(key, kind="test", value=1):
    calls = []
    assert load_or_compute(kind, key, lambda: calls.append(key) or value) == value
    return not calls


def test_hit_equals_miss_bit_for_bit(cache_directory):
    array = np.array([[0.1, -0.0], [np.nan, 1e-310]]).T
    value = (array, np.float64(1 / 3), {"name": None, "codes": np.arange(3, dtype=np.uint8)})
    miss = load_or_compute("test", 1, lambda: value)
    hit = load_or_compute("test", 1, lambda: pytest.fail("computed again"))
    for result in (miss, hit):
        assert type(result) is list
        assert (result[0].tobytes(), result[1]) == (array.tobytes(), 1 / 3)
        assert result[2]["codes"].dtype == np.uint8


def test_every_part_of_the_key_matters(cache_directory, monkeypatch):
    keys = [1, 1.0, "1", [1], np.zeros(2), np.zeros((2, 1)), np.zeros(2, np.int64), 0.1 + 0.2, 0.3]
    assert not any(map(is_cache_hit, keys))
    assert all(map(is_cache_hit, keys))
    assert not is_cache_hit(1, kind="other")
    monkeypatch.setattr(content_cache, "compute_environment_digest", lambda: "upgraded")
    assert not is_cache_hit(1)


def test_key_is_not_stored(cache_directory):
    is_cache_hit("secret-token")
    (path,) = cache_directory.iterdir()
    assert b"secret" not in path.name.encode() + path.read_bytes()


def test_source_and_library_versions_change_the_environment(monkeypatch, tmp_path):
    monkeypatch.setattr(content_cache, "_PACKAGE_DIRECTORY", tmp_path)
    module_path = tmp_path / "package" / "module.py"
    module_path.parent.mkdir()
    digests = set()
    for source, version in [("x = 1", "1.0"), ("x = 2", "1.0"), ("x = 2", "1.1")]:
        module_path.write_text(source)
        os.utime(module_path, (0, 0))
        monkeypatch.setattr("importlib.metadata.version", lambda _, version=version: version)
        digests.add(compute_environment_digest.__wrapped__())
    assert len(digests - {None}) == 3
    edit_time = (content_cache.IMPORT_TIMESTAMP + time.time()) / 2
    os.utime(module_path, (edit_time, edit_time))
    assert compute_environment_digest.__wrapped__() is None


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1] + b"7", lambda data: data[:9], bytes.upper]
)
def test_damaged_entry_is_replaced(cache_directory, damage):
    is_cache_hit("key")
    (path,) = cache_directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [is_cache_hit("key"), is_cache_hit("key")] == [False, True]


def test_unwritable_or_disabled_cache_computes_every_time(cache_directory, monkeypatch, tmp_path):
    cache_directory.write_text("a file where the directory should be")
    assert [is_cache_hit("key"), is_cache_hit("key")] == [False, False]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QRP_HW_CACHE", "off")
    assert [is_cache_hit("key"), is_cache_hit("key")] == [False, False]
    assert list(tmp_path.iterdir()) == [cache_directory]


def test_result_of_a_fallback_for_lack_of_memory_is_not_cached(cache_directory):
    def compute_with_fallback():
        with pytest.raises(TooLargeError):
            require_memory(1e18, "The job", "")
        return 2

    assert load_or_compute("test", "key", compute_with_fallback) == 2
    assert not is_cache_hit("key")


def test_eviction_removes_only_the_least_recently_used_entries(cache_directory, monkeypatch):
    monkeypatch.setattr(content_cache, "MAX_CACHE_BYTES", 20 * 4096)
    is_cache_hit("frequent")
    user_file = cache_directory / "notes.txt"
    user_file.write_text("not an entry")
    for index in range(50):
        for path in cache_directory.iterdir():
            timestamp = path.stat().st_mtime - 10
            os.utime(path, (timestamp, timestamp))
        assert is_cache_hit("frequent")
        is_cache_hit(index)
        assert len(list(cache_directory.glob("*.qrp-cache"))) <= 20
    assert user_file.exists()
    assert [is_cache_hit(49), is_cache_hit(0)] == [True, False]
