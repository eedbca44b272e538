"""Measurements of learned policies."""
