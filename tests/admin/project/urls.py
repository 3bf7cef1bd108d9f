from django.contrib import admin
from django.urls import path

from django_idemmail.admin import register

support = admin.AdminSite(name="support")
register(support)

urlpatterns = [path("admin/", admin.site.urls), path("support/", support.urls)]
