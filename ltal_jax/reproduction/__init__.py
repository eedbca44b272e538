"""Rebuilds the tables and figures of Koshorek et al. (2019)."""
