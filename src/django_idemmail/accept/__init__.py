"""The one way in: every door turns its input into a `Draft`, and a draft into a stored email."""
