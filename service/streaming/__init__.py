"""Scoring a Kafka topic of requests into a topic of results."""
