from django.db import models


class Payment(models.Model):
    amount = models.IntegerField()

    def __str__(self):
        return str(self.amount)
