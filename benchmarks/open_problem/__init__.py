"""Attempts at a QA-SRL oracle whose picks are not optimizer noise."""
