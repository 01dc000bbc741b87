"""The garbage collector skips imported objects, and still frees later reference cycles."""

import gc
import sys
import weakref
from types import ModuleType

import pytest

from qrp_hw.utils.garbage_collection import freeze_imported_objects, pause_collection


class Cycle:
    def __init__(self):
        self.reference = self


def test_only_cycles_that_exist_during_an_import_are_frozen(monkeypatch):
    with freeze_imported_objects():
        imported_cycle = Cycle()
        monkeypatch.setitem(sys.modules, "new_module", ModuleType("new_module"))
        gc.collect()
        imported_reference = weakref.ref(imported_cycle)
        later_reference = weakref.ref(Cycle())
        del imported_cycle
        gc.collect()
    gc.unfreeze()
    assert imported_reference() is not None
    assert later_reference() is None


def test_collection_resumes_after_a_failed_import():
    with pytest.raises(ImportError), pause_collection():
        raise ImportError
    assert gc.isenabled()
