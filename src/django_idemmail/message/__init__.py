"""A message as plain values: captured at `send()`, stored without pickle, rendered by Django."""
