"""Errors that end an agent's run, besides those of core, the model and the tools."""

from runweave.core import CapabilityDenied, InvalidInput, RunweaveError


class TurnLimitReached(RunweaveError):
    """The model used all its turns without a final answer."""

    kind = "turn_limit"


class HostOnlyOutput(RunweaveError):
    """A tool gave an output that no model may see."""

    kind = "host_only_output"


class InputRefused(InvalidInput):
    """A policy refused what the user said. Its message is written for that user."""


class PolicyDenied(CapabilityDenied):
    """A `Permit` refused a delegation, or failed to decide."""

    kind = "policy_denied"


class DepthExceeded(CapabilityDenied):
    """Delegations are nested deeper than `MaxDepth` allows."""

    kind = "depth_exceeded"
