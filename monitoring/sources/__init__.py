"""Reading and decoding events, from files and from Kafka."""
