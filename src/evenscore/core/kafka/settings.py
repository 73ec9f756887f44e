"""Where a stream is, and how every Kafka client connects and logs in."""

import gc
import os
import re
import socket
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote_plus

import msgspec
import urllib3
from kafka import KafkaAdminClient
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.net.sasl.oauth import AbstractTokenProvider

from evenscore.core.errors import InputError, listing

Headers: TypeAlias = Sequence[tuple[str, bytes | None]]

_SERVER = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}"
_TOPIC_URL = re.compile(rf"kafka://({_SERVER}(?:,{_SERVER})*)/([a-zA-Z0-9._-]{{1,249}})")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_TIMEOUT_SECONDS = 4
_USED_SHARE_OF_LIFE = 0.5
"""A broker asks for a new login before a token expires, and must not then be shown the same one."""


@dataclass(frozen=True)
class Variables:
    """The variables with one prefix. Each may instead be kept in a file, which ``NAME_FILE`` names."""

    prefix: str

    def get(self, name: str) -> str | None:
        name = self.prefix + name
        value, path = os.environ.get(name), os.environ.get(f"{name}_FILE")
        if not path:
            return value or None
        if value:
            raise InputError(f"Both {name} and {name}_FILE are set. Keep one.")
        try:
            return Path(path).read_text(encoding="utf-8").rstrip("\r\n") or None
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8 text"
            raise InputError(f"{name}_FILE is {path!r}, which cannot be read: {cause}.") from None

    def required(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise InputError(
                f"Logging in needs {self.prefix}{name}. Set it, or name its file in {name}_FILE."
            )
        return value


KAFKA = Variables("EVENSCORE_KAFKA_")
REGISTRY = Variables("EVENSCORE_SCHEMA_REGISTRY_")


@dataclass(frozen=True)
class KafkaTopic:
    servers: tuple[str, ...]
    topic: str

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{self.topic}"

    def client_settings(self) -> dict[str, Any]:
        """Return keywords for any kafka-python client, with TLS and SASL from ``EVENSCORE_KAFKA_*``.

        Ask again for each new client, since files of secrets and certificates may have been replaced.
        """
        protocol = _choice("SECURITY_PROTOCOL", _PROTOCOLS)
        settings: dict[str, Any] = {"bootstrap_servers": list(self.servers), "security_protocol": protocol}
        if protocol.endswith("SSL"):
            settings["ssl_context"] = _tls_context()
        else:
            _refuse(["SSL_"], f"{protocol} encrypts nothing", "SSL or SASL_SSL")
        if protocol.startswith("SASL"):
            settings |= _sasl_settings()
        else:
            _refuse(["SASL_", "OAUTH_"], f"{protocol} sends no login", "SASL_SSL or SASL_PLAINTEXT")
        return settings

    def connect(self, client_class: Any, **options: Any) -> Any:
        """Make a kafka-python client, or raise ``ConnectionError`` with the cause."""
        settings = self.client_settings()
        if client_class is not KafkaAdminClient:  # It has no such setting.
            settings |= {"metrics_enabled": False}
        try:
            return client_class(
                **settings,
                **options,
                bootstrap_timeout_ms=1000 * _TIMEOUT_SECONDS,
                reconnect_backoff_max_ms=1000,
                metadata_max_age_ms=5000,
            )
        except KafkaError as error:
            gc.collect()  # Nothing else closes the sockets of the clients that failed before this one.
            cause = _why_no_connection(settings) if isinstance(error, KafkaTimeoutError) else str(error)
            raise ConnectionError(
                f"{cause.rstrip('. ')}. Check the broker, its address, and {KAFKA.prefix}* for TLS or SASL."
            ) from error


def parse_topic_url(url: str, option: str) -> KafkaTopic:
    """Read ``kafka://host:port/topic``. Several brokers are separated by commas."""
    if match := _TOPIC_URL.fullmatch(url.strip()):
        return KafkaTopic(tuple(match[1].split(",")), match[2])
    if "@" in url:
        raise InputError(
            f"{option} cannot hold credentials. Set {KAFKA.prefix}SASL_USERNAME and SASL_PASSWORD."
        )
    raise InputError(f"{option} is {url!r}. Write a topic as kafka://host:port/topic.")


def parse_events_url(url: str, option: str = "--events") -> KafkaTopic | Path:
    """Read ``kafka://host:port/topic`` or ``file:PATH``."""
    if url.strip().startswith("kafka:"):
        return parse_topic_url(url, option)
    if url.startswith("file:") and (path := url.removeprefix("file:").removeprefix("//")):
        return Path(path).expanduser()
    raise InputError(
        f"{option} is {url!r}. Give kafka://host:port/topic, or file:PATH for a JSON Lines file."
    )


def _why_no_connection(settings: dict[str, Any]) -> str:
    """Take a connection's first steps again, since kafka-python reports nearly every failure as a timeout."""
    host, _, port = settings["bootstrap_servers"][0].rpartition(":")
    host = host.strip("[]")
    try:
        with socket.create_connection((host, port), 1) as connection:
            if context := settings.get("ssl_context"):
                context.wrap_socket(connection, server_hostname=host).close()
        if provider := settings.get("sasl_oauth_token_provider"):
            provider.token()
    except OSError as error:
        return str(error)
    return "The broker did not answer, as happens when it refuses a login or expects another protocol"


def _refuse(kinds: Sequence[str], reason: str, protocols: str) -> None:
    starts = tuple(KAFKA.prefix + kind for kind in kinds)
    if unused := [name for name, value in os.environ.items() if value and name.startswith(starts)]:
        raise InputError(
            f"{min(unused)} is set, but {reason}. "
            f"Unset it, or set {KAFKA.prefix}SECURITY_PROTOCOL to {protocols}."
        )


def _sasl_settings() -> dict[str, Any]:
    mechanism = _choice("SASL_MECHANISM", _MECHANISMS)
    if mechanism == "OAUTHBEARER":
        return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": TokenProvider()}
    return {
        "sasl_mechanism": mechanism,
        "sasl_plain_username": KAFKA.required("SASL_USERNAME"),
        "sasl_plain_password": KAFKA.required("SASL_PASSWORD"),
    }


def _choice(name: str, choices: tuple[str, ...]) -> str:
    value = (KAFKA.get(name) or choices[0]).upper()
    if value not in choices:
        raise InputError(f"{KAFKA.prefix}{name} is {value!r}. Choose one of {listing(choices)}.")
    return value


def _tls_context() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=KAFKA.get("SSL_CAFILE"))
        if certificate := KAFKA.get("SSL_CERTFILE"):
            context.load_cert_chain(certificate, KAFKA.get("SSL_KEYFILE"), KAFKA.get("SSL_PASSWORD") or "")
    except OSError as error:
        raise InputError(
            f"The Kafka TLS files cannot be loaded: {error}. Check that {KAFKA.prefix}SSL_CAFILE, "
            "SSL_CERTFILE and SSL_KEYFILE name PEM files."
        ) from error
    return context


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Gives a token, or gets one by OAuth's client credentials grant. It is asked at each login."""

    def __init__(self) -> None:
        self._url = KAFKA.get("OAUTH_URL")
        self._token, self._renew_at = "", 0.0
        if self._url:
            _client_credentials()
        elif not KAFKA.get("OAUTH_TOKEN"):
            raise InputError(
                f"OAUTHBEARER needs a token. Set {KAFKA.prefix}OAUTH_TOKEN_FILE, or else OAUTH_URL, "
                "OAUTH_CLIENT_ID and OAUTH_CLIENT_SECRET."
            )
        pairs = [pair.partition("=") for pair in (KAFKA.get("OAUTH_EXTENSIONS") or "").split(",") if pair]
        if not all(value for _, _, value in pairs):
            raise InputError(f"Write {KAFKA.prefix}OAUTH_EXTENSIONS as name=value,name=value.")
        self._extensions = {name.strip(): value.strip() for name, _, value in pairs}

    def token(self) -> str:
        if not self._url:
            return KAFKA.required("OAUTH_TOKEN")
        if (now := time.monotonic()) >= self._renew_at:
            grant = _request_grant(self._url)
            self._token, self._renew_at = grant.access_token, now + _USED_SHARE_OF_LIFE * grant.expires_in
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _client_credentials() -> str:
    return ":".join(quote_plus(KAFKA.required(name)) for name in ("OAUTH_CLIENT_ID", "OAUTH_CLIENT_SECRET"))


def _request_grant(url: str) -> _Grant:
    fields = {"grant_type": "client_credentials"}
    if scope := KAFKA.get("OAUTH_SCOPE"):
        fields["scope"] = scope
    headers = urllib3.make_headers(basic_auth=_client_credentials())
    try:
        with urllib3.PoolManager(timeout=_TIMEOUT_SECONDS, retries=False) as pool:
            answer = pool.request("POST", url, fields=fields, headers=headers, encode_multipart=False)
        return msgspec.json.decode(answer.data, type=_Grant, strict=False)
    except urllib3.exceptions.HTTPError as error:
        raise ConnectionError(f"{KAFKA.prefix}OAUTH_URL cannot be reached: {error}") from None
    except msgspec.DecodeError:
        raise ConnectionError(f"{KAFKA.prefix}OAUTH_URL gave no token, with status {answer.status}") from None
