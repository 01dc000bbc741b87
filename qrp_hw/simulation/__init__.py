"""The simulator of compiled steps. Other packages use it through `engine.Engine`."""
