"""Emailit's protocol, under `/v2`."""
