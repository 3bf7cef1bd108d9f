"""Frontmail's protocol, under `/v1`."""
