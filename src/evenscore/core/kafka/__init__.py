"""What every Kafka client shares."""
