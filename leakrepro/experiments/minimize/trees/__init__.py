"""Syntax trees that can be edited, and what their statements depend on."""
