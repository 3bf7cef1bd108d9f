"""The way in: an outgoing email becomes a stored one, or turns out to be a repeat."""
