"""Connecting to a cluster, and saying why if that fails."""

from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

from evenscore.core.errors import as_written

_LOGIN_REFUSED = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
_CUT_SHORT = (errors.KafkaTimeoutError, errors.RequestTimedOutError, errors.Cancelled)


def open_client(timeout_ms: int, **settings: Any) -> KafkaNetClient:
    """Connect kafka-python's bare client, or raise ``ConnectionError`` with the cause.

    Left alone, it repeats a wrong password until its time is up, and then reports only a timeout.
    """
    client = KafkaNetClient(**settings)
    manager, failures = client._manager, list[Exception]()
    get_connection = manager.get_connection

    def get_watched_connection(*arguments: Any, **options: Any) -> Any:
        if failures and isinstance(failures[-1], _LOGIN_REFUSED):
            raise failures[-1]
        connection = get_connection(*arguments, **options)
        connection.init_future.add_errback(failures.append)
        return connection

    manager.get_connection = get_watched_connection
    try:
        client.check_version(timeout_ms=timeout_ms)
    except Exception as error:
        client.close()
        raise ConnectionError(_cause(failures) or as_written(error)) from error
    del manager.get_connection
    return client


def _cause(failures: list[Exception]) -> str:
    """Name the last failure, unless it says only that the time for that attempt ran out."""
    cause = next((as_written(one) for one in reversed(failures) if not isinstance(one, _CUT_SHORT)), "")
    if cause.endswith("socket disconnected"):  # The client often drops what came just before.
        return "The broker hung up, as it does when it refuses a login or expects another protocol"
    return cause.removeprefix("KafkaConnectionError: ")
