"""An app for a project unlike the default one: own user model, router and admin site."""
