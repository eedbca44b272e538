"""Numerical operations, each with a form for a CPU core and a form for an accelerator."""
