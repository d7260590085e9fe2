"""Everything that depends on CPython's internals: frames, the collector, tracing and imports."""
