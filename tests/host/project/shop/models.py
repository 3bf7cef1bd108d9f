from django.db import models

from django_idemmail.models import Email


class Order(models.Model):
    """Refers to history in each way that a project can."""

    set_null = models.ForeignKey(Email, models.SET_NULL, null=True, related_name="+")
    cascade = models.ForeignKey(Email, models.CASCADE, null=True, related_name="orders")
    protect = models.ForeignKey(Email, models.PROTECT, null=True, related_name="+")
    restrict = models.OneToOneField(Email, models.RESTRICT, null=True, related_name="+")
    reminders = models.ManyToManyField(Email, related_name="+")

    def __str__(self):
        return f"Order {self.pk}"


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)

    def __str__(self):
        return f"Line {self.pk}"


class Invoice(models.Model):
    """Protects an email only by way of its order."""

    order = models.ForeignKey(Order, models.PROTECT)

    def __str__(self):
        return f"Invoice {self.pk}"
