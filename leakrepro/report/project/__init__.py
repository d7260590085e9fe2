"""Gather the user's own modules and configuration in one folder, so that a script runs without their project."""
