from django.db import models

from cacheguard.django import register


class Product(models.Model):
    id = models.BigAutoField(primary_key=True)
    slug = models.TextField(unique=True)
    name = models.TextField()
    category_id = models.IntegerField()
    price = models.BigIntegerField()

    class Meta:
        db_table = "product"
        managed = False  # schema.sql makes it


products = register(Product, lists=["category_id"], guard=True)
