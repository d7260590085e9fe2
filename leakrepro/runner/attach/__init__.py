"""Put the probe into a job that is already running, and measure that job."""
