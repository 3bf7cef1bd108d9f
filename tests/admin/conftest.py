import pytest
from django.contrib.auth.models import Permission
from django.test import Client


@pytest.fixture
def staff(db, django_user_model):
    """Make a logged-in client that has just these permissions."""

    def log_in(*codenames):
        name = f"staff{django_user_model.objects.count()}"
        user = django_user_model.objects.create_user(name, is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=one) for one in codenames])
        client = Client()
        client.force_login(user)
        return client

    return log_in
