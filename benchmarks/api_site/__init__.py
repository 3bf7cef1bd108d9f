"""The site that the `api` suite measures, and the client that loads it."""
