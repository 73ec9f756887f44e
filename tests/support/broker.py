"""A real Apache Kafka broker on loopback, resolved from Maven Central into the user's cache."""

import os
import socket
import subprocess
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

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


class Broker:
    """One KRaft node, with a plain listener, a SASL listener, and a SASL listener behind TLS."""

    def __init__(self, folder):
        self.java = [needs.program("java"), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        self.java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", class_path()]
        self.folder = Path(folder)
        self.certificate = self.folder / "broker.pem"
        self.address, self.sasl_address, self.tls_address, controller = (
            f"127.0.0.1:{free_port()}" for _ in range(4)
        )
        self._process = ExitStack()
        self._configure(controller)

    def _configure(self, controller):
        key, keystore = self.folder / "broker.key", self.folder / "keystore.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        command = [needs.program("openssl"), *request.split(), "-keyout", key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)
        keystore.write_text(key.read_text() + self.certificate.read_text())
        clients = f"PLAIN://{self.address},SASL://{self.sasl_address},TLS://{self.tls_address}"
        login = (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}";'
        )
        settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"{clients},CONTROLLER://{controller}",
            "advertised.listeners": clients,
            "listener.security.protocol.map": "PLAIN:PLAINTEXT,SASL:SASL_PLAINTEXT,TLS:SASL_SSL,"
            "CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "PLAIN",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl.plain.sasl.jaas.config": login,
            "listener.name.tls.plain.sasl.jaas.config": login,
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
        self._process.enter_context(
            running([*self.java, "kafka.Kafka", self.properties], stdout=log, stderr=log)
        )
        host, port = self.address.split(":")
        eventually(lambda: socket.create_connection((host, port)).close() is None, 180)

    def stop(self):
        self._process.close()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def topic(self, partitions=1):
        """Create a topic that no other test uses."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        with closing(KafkaAdminClient(bootstrap_servers=self.address)) as admin:
            settings = {"num_partitions": partitions, "replication_factor": 1}
            admin.create_topics({name: settings}, wait_for_metadata=True)
        return KafkaTopic((self.address,), name)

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
        with closing(KafkaConsumer(bootstrap_servers=self.address, auto_offset_reset="earliest")) as consumer:
            numbers = eventually(lambda: consumer.partitions_for_topic(topic.topic))
            partitions = [TopicPartition(topic.topic, number) for number in numbers]
            consumer.assign(partitions)
            ends, records = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                records += [record for batch in consumer.poll(200, 10_000).values() for record in batch]
        return records


@contextmanager
def running_broker(folder):
    broker = Broker(folder)
    try:
        broker.start()
        yield broker
    finally:
        broker.stop()
