"""Kafka on the scoring side: publishing events, and scoring a topic of requests."""
