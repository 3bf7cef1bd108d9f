from uuid import uuid4

from django.contrib.auth.models import AbstractBaseUser, PermissionsMixin
from django.db import models


class Person(AbstractBaseUser, PermissionsMixin):
    id = models.UUIDField(primary_key=True, default=uuid4)
    badge = models.CharField(max_length=50, unique=True)
    is_staff = True

    USERNAME_FIELD = "badge"
