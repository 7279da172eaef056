import json
import uuid

from django.db import models

from cacheguard.django import register


class Item(models.Model):
    slug = models.TextField(unique=True)
    price = models.IntegerField(default=1)
    shelf = models.ForeignKey("Shelf", models.CASCADE, default=1)
    spare_shelf = models.ForeignKey("Shelf", models.SET_NULL, null=True, related_name="+")


items = register(Item, lists=["shelf"], guard=True)


class Shelf(models.Model):
    pass


class Book(Item):
    pages = models.IntegerField(default=0)


class Bargain(Item):
    class Meta:
        proxy = True


class Sample(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    amount = models.DecimalField(max_digits=18, decimal_places=4)
    at = models.DateTimeField()
    took = models.DurationField()
    ratio = models.FloatField()
    blob = models.BinaryField()
    notes = models.JSONField()
    file = models.FileField(null=True)
    doubled = models.GeneratedField(
        expression=models.F("amount") * 2,
        output_field=models.DecimalField(max_digits=19, decimal_places=4),
        db_persist=True,
    )


samples = register(Sample, guard=True)


class Parcel(models.Model):
    grams = models.IntegerField()
    kilos = models.GeneratedField(
        expression=models.F("grams") / 1000, output_field=models.IntegerField(), db_persist=True
    )


parcels = register(Parcel, lists=["kilos"])


class JsonText(models.TextField):
    """Like many a project's own field, it converts for the database only."""

    def from_db_value(self, value, expression, connection):
        return json.loads(value)

    def get_prep_value(self, value):
        return json.dumps(value)


class Profile(models.Model):
    settings = JsonText()


profiles = register(Profile)


class Visible(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(is_hidden=False)


class Secret(models.Model):
    is_hidden = models.BooleanField()
    objects = Visible()
