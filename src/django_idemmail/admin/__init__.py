from django.contrib import admin

from django_idemmail import models
from django_idemmail.admin.api_keys import ApiKeyAdmin
from django_idemmail.admin.contacts import AudienceAdmin, ContactAdmin
from django_idemmail.admin.emails import EmailAdmin
from django_idemmail.admin.keys import IdempotencyKeyAdmin
from django_idemmail.admin.overview import OverviewAdmin
from django_idemmail.admin.resources import DomainAdmin
from django_idemmail.admin.suppressions import SuppressionAdmin
from django_idemmail.admin.templates import TemplateAdmin
from django_idemmail.admin.workspaces import WorkspaceAdmin


def register(site: admin.AdminSite) -> None:
    """Add all the pages, which link to each other, to a site. The default site has them."""
    site.register(models.Overview, OverviewAdmin)
    site.register(models.Email, EmailAdmin)
    site.register(models.IdempotencyKey, IdempotencyKeyAdmin)
    site.register(models.Suppression, SuppressionAdmin)
    site.register(models.Workspace, WorkspaceAdmin)
    site.register(models.ApiKey, ApiKeyAdmin)
    site.register(models.Template, TemplateAdmin)
    site.register(models.Domain, DomainAdmin)
    site.register(models.Audience, AudienceAdmin)
    site.register(models.Contact, ContactAdmin)


register(admin.site)
