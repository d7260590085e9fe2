"""Measure a job that is already running: from outside, or with a probe that is put into it."""
