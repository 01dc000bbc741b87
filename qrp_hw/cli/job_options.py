"""The command-line options that set the repetition delay and the limits of a job."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from qrp_hw.devices.job_limits import Limits

_LIMIT_PREFIX = "limit_"
_declare_job_option = partial(
    Option, metavar="N", rich_help_panel="Job options (a run is split to fit the limits)"
)


@dataclass(frozen=True)
class JobOptionGroup:
    """The options `--rep-delay`, and `--limit-NAME` for each field NAME of `Limits`."""

    rep_delay: Annotated[
        float | None,
        _declare_job_option(
            metavar="SECONDS", help="The delay between two shots. Default: the device's default."
        ),
    ] = None
    limit_measurements: Annotated[
        int | None, _declare_job_option(help="Maximum measurements in one shot. Default: 12000.")
    ] = None
    limit_circuits: Annotated[
        int | None, _declare_job_option(help="Maximum bound circuits in a job.")
    ] = None
    limit_shots: Annotated[
        int | None, _declare_job_option(help="Maximum shots of each circuit in a job.")
    ] = None
    limit_executions: Annotated[
        int | None, _declare_job_option(help="Maximum circuits times shots in a job.")
    ] = None
    limit_resets: Annotated[
        int | None, _declare_job_option(help="Maximum resets in all circuits of a job.")
    ] = None
    limit_broadcasts: Annotated[
        int | None, _declare_job_option(help="Maximum measured bits that if_test reads in a job.")
    ] = None
    limit_result_bits: Annotated[
        int | None, _declare_job_option(help="Maximum bits in a job's result.")
    ] = None
    limit_payload_bytes: Annotated[
        int | None, _declare_job_option(help="Maximum bytes in a job's request.")
    ] = None
    limit_seconds: Annotated[
        int | None, _declare_job_option(help="Maximum QPU seconds of a job.")
    ] = None
    limit_instructions: Annotated[
        int | None, _declare_job_option(help="Maximum control instructions on one qubit in a job.")
    ] = None
    limit_stretch_operations: Annotated[
        int | None, _declare_job_option(help="Maximum operations in one chunk's circuit.")
    ] = None
    limit_rz: Annotated[
        int | None, _declare_job_option(help="Maximum rz gates in one circuit.")
    ] = None
    limit_sx: Annotated[
        int | None, _declare_job_option(help="Maximum sx gates in one circuit.")
    ] = None
    limit_two_qubit: Annotated[
        int | None, _declare_job_option(help="Maximum two-qubit gates in one circuit.")
    ] = None

    def apply_to(self, limits: Limits | None) -> Limits | None:
        """Return `limits` with the values of the `--limit-NAME` options that are set.

        If none is set, the result is `limits` itself. Otherwise None stands for the defaults.

        Raises:
            InputError: A value is not positive.
        """
        from qrp_hw.devices.job_limits import Limits

        changes = {
            name.removeprefix(_LIMIT_PREFIX): value
            for name, value in asdict(self).items()
            if name.startswith(_LIMIT_PREFIX) and value is not None
        }
        return replace(limits or Limits(), **changes) if changes else limits
