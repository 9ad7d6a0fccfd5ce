"""A computation as a pure expression graph: tracing one, its axis rules, its rewriting and its expansion."""
