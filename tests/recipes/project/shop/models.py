from django.db import models, transaction

from redislock import current_lease

from . import record, work


class Product(models.Model):
    sku = models.TextField(primary_key=True)
    stock = models.IntegerField()

    def save(self):
        work()
        super().save()
        transaction.on_commit(lambda: record("commits", locked=bool(current_lease())))


class HandledEvent(models.Model):
    id = models.TextField(primary_key=True)


class Order(models.Model):
    event = models.TextField()  # not unique, so that an event that is handled twice shows
