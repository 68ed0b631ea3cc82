from typing import Any

from kiln.connection import Connection


class Job:
    """A submitted op or run. A connection's jobs run and complete in order."""

    __slots__ = ("_connection", "_outputs", "number")

    def __init__(self, connection: Connection, number: int, outputs: Any = None) -> None:
        self._connection = connection
        self._outputs = outputs
        self.number = number

    def wait(self, timeout: float | None = None) -> Any:
        """Returns what `run` would have, or raises the job's failure. After TimedOutError the job goes on."""
        self._connection.wait(self.number, timeout)
        return self._outputs

    def done(self) -> bool:
        return self._connection.is_complete(self.number)

    def cancel(self) -> None:
        """Returns at once. The job may still complete, and if it had started its outputs may be partial."""
        connection = self._connection
        connection.call(connection.library.cancel, connection.handle, self.number)
