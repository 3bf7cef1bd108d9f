from django.contrib import admin
from django.urls import include, path

from example_project.shop import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("orders/<int:number>/confirm/", views.confirm, name="confirm"),
    path("", include("django_idemmail.urls")),
]
