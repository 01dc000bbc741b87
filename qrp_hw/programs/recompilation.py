"""Recompile a program for other noise values of its device."""

from dataclasses import replace

from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.programs.builder import assemble_program
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request


def recompile_program(program: Program, device: Calibration) -> Program:
    """Return `program` with the noise of `device`, and the same qubits, circuits and chunks.

    `device` must have the instructions and timing of `program.device`, as its `redraw` has.
    """
    request = Request(
        program.layout.observables,
        program.inputs,
        None,
        program.protocol,
        None,
        program.control,
        program.layout.shadows,
        program.mitigation,
    )
    placement = program.placement
    noise = NoiseSpec(device, added=program.added_noise)
    compiled = assemble_program(
        request, program.layout, noise, placement, program.limits, program.dephasing_axes
    )
    return replace(
        program, steps=compiled.steps, variant_steps=compiled.variant_steps, device=device
    )
