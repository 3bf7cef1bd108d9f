"""Which key a message has, and who holds it."""
