"""What every Kafka client shares. Nothing here imports a Kafka library."""
