"""The steps around a search: reading and splitting the rows, and making the chosen model into a bundle."""
