"""A real Apache Kafka broker on loopback, resolved from Maven Central into the user's cache."""

import os
import signal
import socket
import subprocess
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, admin
from kafka.errors import RetriableError

from evenscore.core.kafka.settings import KafkaTopic
from support import needs
from support.processes import eventually, free_port, running

VERSION = "4.1.1"
USERNAME, PASSWORD = "scorer", "scorer-secret"

POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>evenscore</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""


def class_path():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "evenscore" / f"kafka-{VERSION}"
    listing = cache / "classpath"
    with FileLock(cache / "lock"):  # pytest's workers share the cache.
        if not listing.exists() or not all(map(os.path.exists, listing.read_text().split(os.pathsep))):
            resolve(listing)
        return listing.read_text()


def resolve(listing):
    (listing.parent / "pom.xml").write_text(POM)
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
    command = [needs.program("mvn"), "-B", "-q", goal, f"-Dmdep.outputFile={listing}"]
    resolved = subprocess.run(command, cwd=listing.parent, capture_output=True, text=True)
    if resolved.returncode:
        needs.lacking(f"Maven could not resolve Kafka {VERSION}: {resolved.stdout[-500:]}")


def self_signed(folder, name):
    """Make a certificate for loopback, and return its file and its key's."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    command = [needs.program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


class NotUtf8(str):
    """A header's name that the broker stores, and that kafka-python cannot read."""

    def encode(self, *_):
        return b"\xff\xfe"


class Broker:
    """One KRaft node that checks ACLs, and allows everything until a test denies it.

    ``address`` is plain. ``sasl_address`` takes PLAIN, SCRAM, and OAUTHBEARER with unsigned tokens, and
    ``tls_address`` takes PLAIN behind TLS. ``mutual_tls_address`` asks for ``client_certificate``.
    """

    def __init__(self, folder):
        self.java = [needs.program("java"), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        self.java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", class_path()]
        self.folder = Path(folder)
        self.certificate, self._key = self_signed(self.folder, "broker")
        self.client_certificate, self.client_key = self_signed(self.folder, "client")
        self.address, self.sasl_address, self.tls_address, self.mutual_tls_address, controller = (
            f"127.0.0.1:{free_port()}" for _ in range(5)
        )
        self._process = ExitStack()
        self._configure(controller)

    def _configure(self, controller):
        keystore = self.folder / "keystore.pem"
        keystore.write_text(self._key.read_text() + self.certificate.read_text())
        clients = f"PLAIN://{self.address},SASL://{self.sasl_address},TLS://{self.tls_address}"
        clients += f",MUTUAL://{self.mutual_tls_address}"
        security = "org.apache.kafka.common.security"
        login = f'{security}.plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}";'
        scram = f"{security}.scram.ScramLoginModule required;"
        oauth = (
            f'{security}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="kafka";'
        )
        settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"{clients},CONTROLLER://{controller}",
            "advertised.listeners": clients,
            "listener.security.protocol.map": "PLAIN:PLAINTEXT,SASL:SASL_PLAINTEXT,TLS:SASL_SSL,"
            "MUTUAL:SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "PLAIN",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl.plain.sasl.jaas.config": login,
            "listener.name.tls.plain.sasl.jaas.config": login,
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasl.scram-sha-512.connections.max.reauth.ms": 2000,
            "listener.name.sasl.oauthbearer.sasl.jaas.config": oauth,
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.mutual.ssl.truststore.type": "PEM",
            "listener.name.mutual.ssl.truststore.location": self.client_certificate,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "log.dirs": self.folder / "data",
            "log.cleaner.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
        }
        self.properties = self.folder / "server.properties"
        self.properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        storage = ["kafka.tools.StorageTool", "format", "-t", "ZXZlbnNjb3JlLXRlc3RzIQ", "-c", self.properties]
        subprocess.run([*self.java, *storage], check=True, capture_output=True)

    def start(self):
        log = self._process.enter_context((self.folder / "broker.log").open("a"))
        self.process = self._process.enter_context(
            running([*self.java, "kafka.Kafka", self.properties], stdout=log, stderr=log)
        )
        host, port = self.address.split(":")
        eventually(lambda: socket.create_connection((host, port)).close() is None, 180)

    def stop(self):
        self._process.close()

    @contextmanager
    def stopped(self, *, kill=False):
        if kill:
            self.process.kill()
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def paused(self):
        """Freeze the broker, so that connections stay open and get no answer."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def topic(self, partitions=1, *, name=None, **settings):
        """Create a topic that no other test uses. Settings are written as ``max_message_bytes=1000``."""
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        with self.admin() as client:
            options = {"num_partitions": partitions, "replication_factor": 1, "configs": _dotted(settings)}
            client.create_topics({name: options}, wait_for_metadata=True)
        return KafkaTopic((self.address,), name)

    def set_topic(self, topic, **settings):
        """Change a topic's settings. Like an ACL, they take effect a moment later."""
        with self.admin() as client:
            resource = admin.ConfigResource("topic", topic.topic, _dotted(settings))
            client.alter_configs([resource], raise_on_unknown=False)

    def add_partitions(self, topic, total):
        with self.admin() as client:
            client.create_partitions({topic.topic: total})

    def delete_topic(self, topic):
        with self.admin() as client:
            client.delete_topics([topic.topic])
            eventually(lambda: topic.topic not in client.list_topics())

    def expire(self, topic, offset):
        """Delete the first partition's messages before an offset, as retention does."""
        with self.admin() as client:
            client.delete_records({TopicPartition(topic.topic, 0): offset})

    def set_scram_password(self, user, mechanism, password):
        with self.admin() as client:
            client.alter_user_scram_credentials(
                [admin.UserScramCredentialUpsertion(user, mechanism, password)]
            )
            eventually(lambda: client.describe_user_scram_credentials([user])[user]["credential_infos"])

    @contextmanager
    def denying(self, resource, operation, *, kind="TOPIC", user="*"):
        """Deny one operation, such as ``WRITE``, on a topic, or on the ``GROUP`` or ``CLUSTER`` so named."""
        name = resource.topic if isinstance(resource, KafkaTopic) else resource
        pattern = admin.ResourcePattern(admin.ResourceType[kind], name)
        permissions, operations = admin.ACLPermissionType, admin.ACLOperation
        rules = [
            admin.ACL("User:*", "*", operations.ALL, permissions.ALLOW, pattern),
            admin.ACL(f"User:{user}", "*", operations[operation], permissions.DENY, pattern),
        ]
        both = admin.ACLFilter(None, None, operations.ANY, permissions.ANY, pattern)
        with self.admin() as client:
            assert not client.create_acls(rules)["failed"]
            eventually(lambda: len(client.describe_acls(both)[0]) == 2)
        try:
            yield
        finally:
            with self.admin() as client:
                client.delete_acls([both])
                eventually(lambda: not client.describe_acls(both)[0])

    def members(self, group):
        """Count a consumer group's members."""
        with self.admin() as client, suppress(RetriableError):  # The coordinator takes a while to start.
            return len(client.describe_groups([group])[group]["members"])
        return 0

    def committed(self, topic, group):
        """Count the topic's messages that a consumer group has committed."""
        offsets = {}
        with self.admin() as client, suppress(RetriableError):  # The coordinator takes a while to start.
            offsets = client.list_group_offsets(group)[group]
        return sum(max(one.offset, 0) for place, one in offsets.items() if place.topic == topic.topic)

    def send(self, topic, messages, **producer_options):
        """Send ``(key, value)`` or ``(key, value, headers)`` messages, and wait until they are stored."""
        with closing(
            KafkaProducer(bootstrap_servers=self.address, linger_ms=5, **producer_options)
        ) as producer:
            sent = [producer.send(topic.topic, value, key, *headers) for key, value, *headers in messages]
            producer.flush()
        assert all(future.succeeded() for future in sent)

    def read(self, topic):
        """Return every record that the topic holds now."""
        settings = {
            "bootstrap_servers": self.address,
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 10,
        }
        with closing(KafkaConsumer(**settings)) as consumer:
            numbers = eventually(lambda: consumer.partitions_for_topic(topic.topic))
            partitions = [TopicPartition(topic.topic, number) for number in numbers]
            consumer.assign(partitions)
            ends, records = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                records += [record for batch in consumer.poll(200, 10_000).values() for record in batch]
        return records


def _dotted(settings):
    return {name.replace("_", "."): str(value) for name, value in settings.items()}


@contextmanager
def running_broker(folder):
    broker = Broker(folder)
    try:
        broker.start()
        yield broker
    finally:
        broker.stop()
