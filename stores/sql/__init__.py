"""The stores that keep sessions in a database: SQLite and PostgreSQL."""
