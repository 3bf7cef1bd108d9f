from django.db import models


class Order(models.Model):
    number = models.PositiveIntegerField(primary_key=True)
    customer = models.EmailField()
    confirmed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Order {self.number}"
