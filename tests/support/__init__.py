"""Fixtures' building blocks: data, bundles and real servers."""
