"""Benchmarks beside the peers: `python -m benchmarks --help`.

A suite is a module in this folder with a function `run(quick)`. It runs in a process of its own,
with Django set up on a scratch database, and prints Markdown. It may set these, as literals:

    SETTINGS = "benchmarks.its_settings"  # Should extend benchmarks.harness.settings.
    DATABASES = ["postgresql"]            # The only ones that it runs on; by default, PostgreSQL
                                          # or, if that is not among them, each of them.
    REQUIRES = ["django<6", "a-peer"]     # uv builds an environment with these and the package.
"""
