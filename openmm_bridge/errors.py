"""The failures that users are told about in one message, without a traceback."""

from collections.abc import Sequence


class BridgeError(Exception):
    """A failure whose message names the cause."""

    exit_status = 2


class InputError(BridgeError, ValueError):
    """The job, a file or an argument cannot be used."""


class DamagedFileError(InputError):
    """A stored file is cut short or garbled."""


class UnstableDynamicsError(InputError):
    """Positions, velocities or forces stopped being finite. `replicas` are those at fault, if the engine can tell."""

    replicas: Sequence[int] = ()


class NotConvergedError(BridgeError):
    """The work ran, but its diagnostics do not support a result."""

    exit_status = 3
