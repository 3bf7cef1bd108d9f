"""A project that runs unchanged on the released code and on today's. It follows the docs."""
