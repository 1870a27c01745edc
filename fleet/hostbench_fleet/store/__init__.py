"""The DuckDB file: its locks, schema and rows. The tables are private."""
