"""Trains and scores many models at once, on CPU cores or on accelerators."""
