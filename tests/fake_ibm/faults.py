"""Select the requests that fail, from a script or at random with a seed."""

import random
import re
from dataclasses import dataclass

_SUBMIT_ROUTE = "POST /jobs"
_RESULTS_ROUTE = "GET /jobs/{id}/results"

# Faults that apply to any request. "After" means that the request took effect.
GENERAL_FAULTS = (
    "drop_before",
    "drop_after",
    "rate_limit",
    "error_before",
    "error_after",
    "expired_token",
)
# Faults that apply to one route only.
ROUTE_BY_FAULT = {
    "truncated_result": _RESULTS_ROUTE,  # The connection breaks in the middle of the body.
    "garbled_result": _RESULTS_ROUTE,  # A valid HTTP response with half of the JSON.
    "missing_shots": _RESULTS_ROUTE,
    "job_fails": _SUBMIT_ROUTE,
}
FAULT_KINDS = (*GENERAL_FAULTS, *ROUTE_BY_FAULT)


@dataclass
class _ScriptedFault:
    kind: str
    route: str
    remaining_count: float
    skip_count: int


class FaultInjector:
    """The schedule of faults. `injected_faults` lists the past ones as (kind, method, path)."""

    def __init__(self):
        self.injected_faults = []
        self.clear_faults()

    def fail_next(self, kind, on=None, times=1, skip=0):
        """Inject the fault `kind` into `times` requests, after letting `skip` of them succeed.

        `on` is a route such as "GET /jobs/{id}". It defaults to the route that `kind` is specific
        to, or else to job submission.
        """
        _validate_kinds([kind])
        if on is not None and ROUTE_BY_FAULT.get(kind, on) != on:
            raise ValueError(f"{kind} applies only to {ROUTE_BY_FAULT[kind]}.")
        route = on or ROUTE_BY_FAULT.get(kind, _SUBMIT_ROUTE)
        self._scripted_faults.append(_ScriptedFault(kind, route, times, skip))

    def enable_random_faults(self, seed, rate, kinds=FAULT_KINDS):
        """Inject one of `kinds` into each request with probability `rate`, except for logins."""
        _validate_kinds(kinds)
        self._fault_rng = random.Random(seed)
        self._fault_rate = rate
        self._fault_kinds = tuple(kinds)

    def clear_faults(self):
        """Disable the random faults and discard the scripted ones."""
        self._scripted_faults = []
        self.enable_random_faults(0, 0.0)

    def draw_fault(self, method, path, is_login):
        """Return and record the kind of fault to inject into this request, or return None."""
        request_line = f"{method} {path}"
        kind = self._consume_scripted_fault(request_line)
        if kind is None and not is_login and self._fault_rng.random() < self._fault_rate:
            candidates = [
                candidate
                for candidate in self._fault_kinds
                if candidate in GENERAL_FAULTS
                or match_route(ROUTE_BY_FAULT[candidate], request_line)
            ]
            kind = self._fault_rng.choice(candidates) if candidates else None
        if kind:
            self.injected_faults.append((kind, method, path))
        return kind

    def _consume_scripted_fault(self, request_line):
        """Count the request against the scripted faults, and return the first due kind or None."""
        for fault in self._scripted_faults:
            if fault.remaining_count > 0 and match_route(fault.route, request_line):
                if fault.skip_count:
                    fault.skip_count -= 1
                    continue
                fault.remaining_count -= 1
                return fault.kind
        return None


def match_route(route, request_line):
    """Match "METHOD /path" against `route`, in which each `{name}` captures one path segment."""
    return re.fullmatch(re.sub(r"\{\w+\}", "([^/]+)", route), request_line)


def _validate_kinds(kinds):
    if unknown_kinds := set(kinds) - set(FAULT_KINDS):
        raise ValueError(f"Unknown faults {sorted(unknown_kinds)}; choose from {FAULT_KINDS}.")
