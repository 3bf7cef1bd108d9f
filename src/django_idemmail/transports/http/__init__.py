"""What the services with a JSON API have in common."""
