"""The Sphinx configuration. `make docs` builds the manual into `build/docs`."""

import importlib.metadata

import qrp_hw

project = "qrp-hw"
release = importlib.metadata.version(project)
html_theme = "furo"
html_show_copyright = False
smartquotes = False

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

# Docstrings mark code with single backticks, as Markdown does.
default_role = "code"
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_member_order = "bysource"
# scikit-learn adds these methods to every estimator.
_ROUTING_METHODS = "set_fit_request, set_predict_request, set_score_request, set_transform_request"
autodoc_default_options = {"members": True, "exclude-members": _ROUTING_METHODS}
autodoc_inherit_docstrings = False

_BUILTIN_BACKENDS = {"Aer", "IBM", "SamplerBackend", "Simulator"}
_RESULT_CLASSES = {
    "Calibration",
    "CalibrationFit",
    "Features",
    "Forecast",
    "JobRequest",
    "Model",
    "Program",
    "Run",
    "Verdict",
    "Volume",
}


def _skip_backend_override(_app, _kind, name, member, is_skipped, _options):
    """Hide a built-in backend's implementation of a member that `Backend` documents."""
    function = getattr(member, "fget", None) or getattr(member, "func", None) or member
    class_name = getattr(function, "__qualname__", "").partition(".")[0]
    return is_skipped or (class_name in _BUILTIN_BACKENDS and hasattr(qrp_hw.Backend, name))


def _hide_constructor(_app, _kind, _name, item, *_):
    """Omit the signature of a class whose instances only qrp-hw creates."""
    return ("", None) if getattr(item, "__name__", None) in _RESULT_CLASSES else None


def setup(app):
    """Register the rules that hide what users do not call."""
    app.connect("autodoc-skip-member", _skip_backend_override)
    app.connect("autodoc-process-signature", _hide_constructor)
