"""Parse the mitigation methods of a run, and enumerate the circuit variants that they need."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from qrp_hw.compiler.twirling_and_folding import TWIRL_COUNT, Variant
from qrp_hw.exceptions import InputError
from qrp_hw.mitigation import mitiq_adapter
from qrp_hw.mitigation.mitiq_adapter import ExtrapolationFactory
from qrp_hw.utils.validation import validate_choice

type _Method = str | ExtrapolationFactory
type MitigationLike = str | ExtrapolationFactory | Iterable[str | ExtrapolationFactory] | None

DEFAULT_SCALES = (1, 3, 5)
MAX_SCALE = 15
CALIBRATION_ROW_COUNT = 64
_CIRCUIT_METHODS = ("decoupling", "twirling", "double_reset")
_METHODS = ("readout", "readout:measured", "zne", *_CIRCUIT_METHODS)


@dataclass(frozen=True)
class Mitigation:
    """The validated mitigation methods of a run.

    Attributes:
        readout: The source of the readout error rates, "snapshot" or "measured". None means no
            readout correction.
        scales: The noise scales that are run, beginning with 1.
        fit: The extrapolation to zero noise: "linear", "richardson", "polyN", "exp", or "mitiq" for
            `factory`. None means no extrapolation.
        circuit_methods: The methods that change the circuits and need no postprocessing.
        factory: The user's mitiq factory, if any.
    """

    readout: str | None = None
    scales: tuple[int, ...] = (1,)
    fit: str | None = None
    circuit_methods: tuple[str, ...] = ()
    factory: ExtrapolationFactory | None = field(default=None, compare=False)

    @property
    def names(self) -> tuple[str, ...]:
        """The method names that `parse_mitigation` accepts, with every default made explicit."""
        names = []
        if self.readout is not None:
            names.append("readout:measured" if self.readout == "measured" else "readout")
        if self.fit:
            names.append(f"zne:{self.fit}:{'/'.join(map(str, self.scales))}")
        return (*names, *self.circuit_methods)

    @property
    def raw(self) -> Mitigation:
        """A copy without readout correction and extrapolation: only `circuit_methods` remain."""
        return Mitigation(circuit_methods=self.circuit_methods)

    @property
    def polynomial_order(self) -> int | None:
        """The degree of the fitted polynomial: 0 without a fit, and None for a mitiq fit."""
        if self.fit and self.fit.startswith("poly"):
            return int(self.fit.removeprefix("poly"))
        orders = {None: 0, "linear": 1, "richardson": len(self.scales) - 1}
        return orders.get(self.fit)

    @property
    def instance_count(self) -> int:
        """The number of circuit variants per noise scale, among which the shots are divided.

        It is 16 with twirling and otherwise 1. An even scale doubles it, since two complementary
        foldings average to that scale.
        """
        twirl_count = TWIRL_COUNT if "twirling" in self.circuit_methods else 1
        has_even_scale = any(scale % 2 == 0 for scale in self.scales)
        return 2 * twirl_count if has_even_scale else twirl_count

    @cached_property
    def variants(self) -> tuple[Variant, ...]:
        """The settings of every version of the step circuit that these methods need.

        There are `instance_count` for each noise scale in turn. For "readout:measured", two readout
        calibration variants follow, which prepare |0> and |1>.
        """
        reset_count = 2 if "double_reset" in self.circuit_methods else 1
        template = Variant(
            twirled="twirling" in self.circuit_methods,
            decoupled="decoupling" in self.circuit_methods,
            reset_count=reset_count,
        )
        variants = [
            template._replace(scale=scale, instance=instance)
            for scale in self.scales
            for instance in range(self.instance_count)
        ]
        if self.readout == "measured":
            variants += [Variant(reset_count=reset_count, prepared_bit=bit) for bit in (0, 1)]
        return tuple(variants)

    def get_variant_indices(self, scale: int) -> range:
        """Return the indices in `variants` of the circuits whose noise is amplified by `scale`."""
        first_index = self.scales.index(scale) * self.instance_count
        return range(first_index, first_index + self.instance_count)

    @property
    def calibration_variant_indices(self) -> range:
        """The indices in `variants` of the readout calibration circuits that prepare |0> and |1>.

        The range is empty without "readout:measured". Its `start` is always the number of other
        variants.
        """
        return range(len(self.scales) * self.instance_count, len(self.variants))

    def iterate_circuits(
        self, chunks: Iterable[Sequence[int]], n_bases: int, *, first_series: bool = True
    ) -> Iterator[tuple[int, int, int, int, int]]:
        """Yield `(start, output_start, stop, variant index, basis index)` for each circuit to run.

        Args:
            chunks: Row ranges `(start, output_start, stop)`: a circuit applies the input rows from
                `start` up to `stop`, and its outcomes count from `output_start` on.
            n_bases: The number of measurement bases. A chunk runs in each basis and variant.
            first_series: Whether row 0 in `chunks` is the first row of the whole run. If so, the
                readout calibration circuits, if any, follow the chunk that outputs it.
        """
        calibration_indices = self.calibration_variant_indices
        for start, output_start, stop in chunks:
            for variant in range(calibration_indices.start):
                for basis in range(n_bases):
                    yield start, output_start, stop, variant, basis
            if first_series and output_start == 0:
                for variant in calibration_indices:
                    yield 0, 0, min(stop, CALIBRATION_ROW_COUNT), variant, 0

    def parse_postprocessing(self, methods: MitigationLike) -> Mitigation:
        """Return the `Mitigation` that reanalyses shots recorded under this one with `methods`.

        The result has the readout correction and extrapolation of `methods`, and the recorded
        `circuit_methods`. "zne" without scales uses all recorded scales.

        Raises:
            InputError: `methods` are invalid, or need circuits that were not run.
        """
        requested = parse_mitigation(methods, self.scales if self.fit else DEFAULT_SCALES)
        missing = [name for name in requested.circuit_methods if name not in self.circuit_methods]
        missing += [f"the scale {scale}" for scale in requested.scales if scale not in self.scales]
        if requested.readout == "measured" and self.readout != "measured":
            missing.append("readout:measured")
        if missing:
            raise InputError(
                f"This run has no circuits for {missing[0]}; its mitigation was "
                f"{list(self.names)}. Start a new run that includes it."
            )
        return replace(requested, circuit_methods=self.circuit_methods)


def parse_mitigation(
    methods: MitigationLike, default_scales: tuple[int, ...] = DEFAULT_SCALES
) -> Mitigation:
    """Validate method names and mitiq factories, and convert them to a `Mitigation`.

    Args:
        methods: One method or several. A string may list several, separated by commas.
        default_scales: The noise scales of an extrapolation that specifies none.

    Examples:
        >>> parse_mitigation("zne:linear, readout").names
        ('readout', 'zne:linear:1/3/5')
    """
    methods_by_name: dict[object, _Method] = {}
    for item in _list_methods(methods):
        method = item.lower() if isinstance(item, str) else item
        name: object = method
        if mitiq_adapter.is_factory(method):
            name = "zne"
        elif isinstance(method, str):
            name = method.partition(":")[0]
        # `_parse_zne` validates the options that follow "zne".
        validate_choice("A mitigation method", "zne" if name == "zne" else method, _METHODS)
        if name not in methods_by_name:
            methods_by_name[name] = method
        elif methods_by_name[name] != method:
            raise InputError(f"mitigation has {name!r} twice, in different forms. Remove one.")
    mitigation = Mitigation()
    if "zne" in methods_by_name:
        mitigation = _parse_zne(methods_by_name["zne"], default_scales)
    readout = None
    if "readout" in methods_by_name:
        readout = "measured" if methods_by_name["readout"] == "readout:measured" else "snapshot"
    circuit_methods = tuple(name for name in _CIRCUIT_METHODS if name in methods_by_name)
    return replace(mitigation, readout=readout, circuit_methods=circuit_methods)


def _list_methods(methods: MitigationLike) -> Sequence[_Method]:
    """Return `methods` as a list. A string is split at commas and spaces, and "none" is empty."""
    if methods is None:
        return []
    if isinstance(methods, str):
        return [] if methods.lower() == "none" else methods.replace(",", " ").split()
    return list(methods) if isinstance(methods, Iterable) else [methods]


def _parse_zne(method: _Method, default_scales: Sequence[int]) -> Mitigation:
    """Return a `Mitigation` with the extrapolation of a mitiq factory or "zne[:FIT][:SCALES]".

    The fit defaults to Richardson's, and the noise scales to `default_scales`.

    Raises:
        InputError: The scales are not two or more distinct integers from 1 to `MAX_SCALE` that
            include 1, or are too few for the degree of the polynomial.
    """
    fit = "richardson"
    factory = None
    scales: Sequence[float | str] = default_scales
    if isinstance(method, str):
        options = method.split(":")[1:]
        if options and re.fullmatch(r"linear|richardson|poly[1-9]|exp|mitiq", options[0]):
            fit = options.pop(0)
        if options:
            scale_texts = ":".join(options).split("/")
            scales = [int(text) if text.isdecimal() else text for text in scale_texts]
    else:
        fit = "mitiq"
        factory = method
        scales = mitiq_adapter.get_factory_scales(factory) or default_scales
    are_valid_integers = all(scale in range(1, MAX_SCALE + 1) for scale in scales)
    if not are_valid_integers or 1 not in scales or not 2 <= len(set(scales)) == len(scales):
        raise InputError(
            f"Scale factors must be two or more different integers up to {MAX_SCALE}, with 1 "
            f'among them, not {list(scales)}. Write "zne:FIT:SCALES", such as "zne:linear:1/3". '
            "The fits are linear, richardson, poly2 and so on, and exp."
        )
    mitigation = Mitigation(scales=tuple(sorted(map(int, scales))), fit=fit, factory=factory)
    order = mitigation.polynomial_order or 0
    if order >= len(scales):
        raise InputError(
            f"{fit} needs more than {order} scale factors, and got {len(scales)}. Add scale "
            "factors, or lower the order."
        )
    return mitigation
