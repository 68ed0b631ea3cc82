"""The statuses of kiln_types.h, and the exceptions that carry them."""

from enum import IntEnum


class Status(IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    UNKNOWN_OP = 2
    BAD_OPERAND = 3
    BAD_PARAMETER = 4
    BAD_SHAPE = 5
    BAD_DTYPE = 6
    BAD_HANDLE = 7
    OUT_OF_BOUNDS = 8
    MISALIGNED = 9
    OVERLAP = 10
    READ_ONLY = 11
    BAD_VARIANT = 12
    UNSUPPORTED = 13
    BAD_MESSAGE = 14
    VERSION_MISMATCH = 15
    LIMIT_EXCEEDED = 16
    OUT_OF_MEMORY = 17
    PERMISSION_DENIED = 18
    NO_DAEMON = 19
    DISCONNECTED = 20
    TIMEOUT = 21
    CANCELLED = 22
    SHUTTING_DOWN = 23
    NO_DEVICE = 24
    DEVICE_ERROR = 25
    BAD_FILE = 26
    SYSTEM_ERROR = 27
    BAD_INDEX = 28
    NOT_FOUND = 29
    QUOTA_EXCEEDED = 30
    DEADLINE_EXCEEDED = 31
    EVICTED = 32
    IN_USE = 33


class KilnError(Exception):
    """`status` is a Status, or a plain number if the daemon is newer than this package."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = _STATUSES.get(status, status)
        self.message = message

    def __str__(self) -> str:
        return self.message


class NoDaemonError(KilnError):
    """Nothing listens at the socket."""


class DisconnectedError(KilnError):
    """The connection is over: it was closed, or the daemon went."""


class DeviceError(DisconnectedError):
    """The device faulted, a kernel hung or the daemon crashed. Connect again, and make everything anew."""


class NotFoundError(KilnError):
    """No weights that this tenant may see have that name."""


class EvictedError(KilnError):
    """An administrator ended the connection. Not a DisconnectedError, so nothing reconnects unasked."""


class UnsupportedError(KilnError):
    """The request is valid, but this daemon or library cannot do it."""


class OutOfMemoryError(KilnError):
    """The device or the host is full."""


class QuotaExceededError(KilnError):
    """The tenant would go over one of its quotas."""


class CancelledError(KilnError):
    """The job was cancelled, or the one before it in its chain failed."""


class DeadlineExceededError(KilnError):
    """The job did not complete by its deadline."""


class TimedOutError(KilnError):
    """A wait ran out. The job goes on."""


_STATUSES: dict[int, int] = {status.value: status for status in Status}
_CLASSES: dict[int, type[KilnError]] = {
    Status.NO_DAEMON: NoDaemonError,
    Status.DISCONNECTED: DisconnectedError,
    Status.SHUTTING_DOWN: DisconnectedError,
    Status.EVICTED: EvictedError,
    Status.DEVICE_ERROR: DeviceError,
    Status.NOT_FOUND: NotFoundError,
    Status.UNSUPPORTED: UnsupportedError,
    Status.OUT_OF_MEMORY: OutOfMemoryError,
    Status.QUOTA_EXCEEDED: QuotaExceededError,
    Status.CANCELLED: CancelledError,
    Status.DEADLINE_EXCEEDED: DeadlineExceededError,
    Status.TIMEOUT: TimedOutError,
}


def error_for(status: int, message: str) -> KilnError:
    return _CLASSES.get(status, KilnError)(status, message)
