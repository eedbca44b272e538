"""Algorithm 1 of Koshorek et al., for many runs at once."""
