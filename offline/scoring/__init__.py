"""Scoring tables and files with a bundle."""
