"""Put the records of several nodes together, and find the rank that differs."""
