"""A seeded fault campaign with real processes, judged by what an SMTP server received."""
