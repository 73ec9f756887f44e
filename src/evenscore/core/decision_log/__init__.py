"""The stored form of decisions: Parquet files by day, and the journals that they are made from."""
