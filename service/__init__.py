"""Score requests over HTTP and Kafka."""
