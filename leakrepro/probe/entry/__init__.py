"""The ways into the measured process: as a scenario, as a watched command, or attached to a running job."""
