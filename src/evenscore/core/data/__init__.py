"""Users' rows: their schema, names, groups and files."""
