"""Where a stream is, and the settings that every Kafka client connects with."""

import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from evenscore.core.errors import InputError, listing
from evenscore.core.kafka.variables import KAFKA

Headers: TypeAlias = Sequence[tuple[str, bytes | None]]

_SERVER = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}"
_TOPIC_URL = re.compile(rf"kafka://({_SERVER}(?:,{_SERVER})*)/([a-zA-Z0-9._-]{{1,249}})")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")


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
        if protocol.startswith("SASL"):
            settings |= _sasl_settings()
        elif unused := next(filter(KAFKA.get, ("SASL_USERNAME", "OAUTH_TOKEN", "OAUTH_URL")), None):
            raise InputError(
                f"{KAFKA.prefix}{unused} is set, so set {KAFKA.prefix}SECURITY_PROTOCOL "
                "to SASL_SSL or SASL_PLAINTEXT."
            )
        return settings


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


def _sasl_settings() -> dict[str, Any]:
    mechanism = _choice("SASL_MECHANISM", _MECHANISMS)
    if mechanism == "OAUTHBEARER":
        from evenscore.core.kafka.oauth import TokenProvider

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
