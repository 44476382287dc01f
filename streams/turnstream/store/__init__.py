"""A copy of the output topics in DuckDB, and what keeps it current."""
