"""Avro messages whose schemas are in a Schema Registry."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from typing import Any

import msgspec

from evenscore.core.errors import InputError, as_written
from evenscore.core.extras import import_extra
from evenscore.core.kafka.settings import REGISTRY, Headers

SCHEMA_HEADER = "__value_schema_id"
"""Where newer producers name the schema, in place of the five bytes before the value."""

_NOT_FOUND = (40401, 40402, 40403)  # A subject, a version and a schema.
_CACHED_SCHEMAS = 1000
_TIMEOUT_SECONDS, _RECHECK_SECONDS = 5, 10
_TLS_OPTIONS = {
    "ssl.ca.location": "SSL_CAFILE",
    "ssl.certificate.location": "SSL_CERTFILE",
    "ssl.key.location": "SSL_KEYFILE",
    "ssl.key.password": "SSL_PASSWORD",
}


class RegistryUnavailableError(OSError):
    """The registry is away or refuses us. The message is not at fault, so try it again."""


def is_avro(value: bytes | None, headers: Headers = ()) -> bool:
    """Say whether a message is framed for a Schema Registry. JSON in UTF-8 never is."""
    return (value or b"")[:1] == b"\0" or any(name == SCHEMA_HEADER for name, _ in headers)


class SchemaRegistry:
    """Reads and writes Avro. It asks for each schema once, and logs in by ``EVENSCORE_SCHEMA_REGISTRY_*``."""

    def __init__(self, url: str) -> None:
        if "@" in url:
            raise InputError(
                f"--schema-registry cannot hold credentials. Set {REGISTRY.prefix}USERNAME and PASSWORD."
            )
        if not url.startswith(("http://", "https://")):
            raise InputError(f"--schema-registry is {url!r}. Give an address such as http://registry:8081.")
        if url.startswith("http://") and (unused := next(filter(REGISTRY.get, _TLS_OPTIONS.values()), None)):
            raise InputError(
                f"{REGISTRY.prefix}{unused} is set, so give --schema-registry an https:// address."
            )
        self.url = url
        self._fastavro = import_extra("fastavro", extra="avro")
        self._confluent = import_extra("confluent_kafka.schema_registry", extra="avro")
        self._schema = lru_cache(_CACHED_SCHEMAS)(self._fetch_schema)
        self._look_up = lru_cache(_CACHED_SCHEMAS)(self._ask)
        self._client_settings()

    def decode(self, value: bytes, headers: Headers = (), topic: str | None = None) -> Any:
        """Give a message as JSON would have: a decimal, a date or a time becomes its text.

        The schema is asked for under the topic's subject, since ids repeat between a registry's contexts.
        Raises ``InputError`` for a bad message, and ``RegistryUnavailableError`` if that cannot be told.
        """
        named = next((text for name, text in headers if name == SCHEMA_HEADER), None)
        body = BytesIO(value)
        schema = self._schema(named or body.read(5), topic and f"{topic}-value")
        try:
            document = msgspec.to_builtins(self._fastavro.schemaless_reader(body, schema, None))
        except Exception:  # fastavro raises whatever the wrong bytes lead it to.
            raise InputError("The message does not follow its Avro schema.") from None
        if body.read(1):
            raise InputError("The message is longer than its Avro schema allows.")
        return document

    def encoder(self, subject: str, schema: dict[str, Any]) -> Callable[[Any], bytes]:
        """Find a schema under a subject, or else register it, and give what encodes messages with it."""
        wanted = self._confluent.Schema(json.dumps(schema), "AVRO")
        with self._client() as client:
            try:
                number = client.lookup_schema(subject, wanted).schema_id
            except self._confluent.SchemaRegistryError as error:
                if error.http_status_code != 404:
                    raise
                number = client.register_schema(subject, wanted)
        prefix, parsed = b"\0" + int(number).to_bytes(4), self._fastavro.parse_schema(schema)

        def encode(document: Any) -> bytes:
            body = BytesIO()
            self._fastavro.schemaless_writer(body, parsed, document)
            return prefix + body.getvalue()

        return encode

    def _fetch_schema(self, name: bytes, subject: str | None) -> Any:
        if (name[:1], len(name)) not in ((b"\0", 5), (b"\1", 17)):
            raise InputError("The message does not name its Avro schema.")
        schemas = self._look_up(name, subject, int(time.monotonic() / _RECHECK_SECONDS))
        if not schemas:
            raise InputError("The message names a schema that the registry does not have.")
        if schemas[-1].schema_type not in (None, "AVRO"):
            raise InputError(f"The message's schema is {schemas[-1].schema_type}. Send Avro, or plain JSON.")
        try:
            named: dict[str, Any] = {}
            return [self._fastavro.parse_schema(json.loads(one.schema_str), named) for one in schemas][-1]
        except Exception:
            raise InputError("The message's schema in the registry is not valid Avro.") from None

    def _ask(self, name: bytes, subject: str | None, _period: int) -> list[Any]:
        """List a schema after those that it refers to, or nothing if the registry lacks any of them.

        It is cached for a period, so that a flood of messages with an unusable schema costs one request.
        """
        found: dict[str, Any] = {}

        def visit(referrer: Any) -> None:
            for reference in referrer.references or ():
                if reference.name not in found:
                    other = client.get_version(reference.subject, reference.version, deleted=True).schema
                    visit(other)
                    found[reference.name] = other

        with self._client() as client:
            try:
                if name[0]:
                    schema = client.get_schema_by_guid(str(uuid.UUID(bytes=name[1:])))
                else:
                    schema = client.get_schema(int.from_bytes(name[1:], signed=True), subject)
                visit(schema)
            except self._confluent.SchemaRegistryError as error:
                if error.error_code in _NOT_FOUND:
                    return []
                raise
        return [*found.values(), schema]

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """Connect anew, which is rare, so that secrets in files are always the current ones."""
        try:
            with self._confluent.SchemaRegistryClient(self._client_settings()) as client:
                yield client
        except Exception as error:
            raise RegistryUnavailableError(f"{self.url}: {as_written(error)}") from error

    def _client_settings(self) -> dict[str, Any]:
        settings = {"url": self.url, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        if username := REGISTRY.get("USERNAME"):
            settings["basic.auth.user.info"] = f"{username}:{REGISTRY.required('PASSWORD')}"
        return settings | {key: value for key, name in _TLS_OPTIONS.items() if (value := REGISTRY.get(name))}
