"""Importing this sets Django up."""

import django

django.setup()
