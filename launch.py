"""Runs the `ltal` command from a checkout. With no flags, it runs the demo."""

from ltal_jax.cli.process import run

if __name__ == "__main__":
    run()
