"""A stand-in for a Schema Registry server, which is on neither Maven Central nor PyPI.

It answers the few routes of Confluent's REST API that its real client uses.
"""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext


class Registry(ThreadingHTTPServer):
    """Set ``refusal`` to an HTTP status, or ``authorization`` to the header that every request must have."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.refusal, self.authorization, self.requests = [], None, None, []

    def client(self):
        return SchemaRegistryClient({"url": self.url})

    def writer(self, topic, schema, settings=None):
        """Give what turns a document into a message's value and headers, by Confluent's own serializer."""
        serialize = AvroSerializer(
            self.client(), json.dumps(schema) if type(schema) is dict else schema, conf=settings
        )

        def write(document):
            context = SerializationContext(topic, MessageField.VALUE, [])
            return serialize(document, context), context.headers

        return write

    def read(self, record):
        """Read a message by Confluent's own deserializer."""
        context = SerializationContext(record.topic, MessageField.VALUE, list(record.headers))
        return AvroDeserializer(self.client())(record.value, context)

    def find(self, **fields):
        return next((one for one in self.schemas if fields.items() <= one.items()), None)

    def answer(self, route, body):
        match route:
            case ["schemas", "ids", number]:
                return self.find(id=int(number)), 40403
            case ["schemas", "guids", guid]:
                return self.find(guid=guid), 40403
            case ["subjects", subject, "versions", version]:
                return self.find(subject=subject, version=int(version)), 40402
            case ["subjects", subject]:
                return self.find(subject=subject, schema=body["schema"]), 40403
            case ["subjects", subject, "versions"]:
                version = 1 + sum(one["subject"] == subject for one in self.schemas)
                names = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4())}
                self.schemas.append(body | names | {"subject": subject, "version": version})
                return self.schemas[-1], None
        return None, 404


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        registry, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        registry.requests.append(self.path)
        is_allowed = registry.authorization in (None, self.headers.get("Authorization"))
        document, code = None, registry.refusal if is_allowed else 401
        if not code:
            route = list(map(unquote, urlsplit(self.path).path.strip("/").split("/")))
            document, code = registry.answer(route, json.loads(body or "null"))
        self.send_response(200 if document else int(str(code)[:3]))
        self.end_headers()
        self.wfile.write(json.dumps(document or {"error_code": code, "message": "Refused"}).encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def running_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def record_schema(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}
