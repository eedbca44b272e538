"""The command line: flags to a config to one call of the API."""
