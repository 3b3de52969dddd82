"""The steps of `segment --instances`."""
