"""The benchmark's routes on django-cacheops. It caches missing rows too, and evicts on `save`."""

from django.http import HttpRequest, HttpResponse
from django.urls import path

from shop.api import PAGE_SIZE, edit, reply, reply_all

from .models import Product


def product(request: HttpRequest, id: int) -> HttpResponse:
    try:
        found = Product.objects.get(pk=id)
    except Product.DoesNotExist:
        return reply(None)
    return edit(request, found) if request.method == "POST" else reply(found)


def category(request: HttpRequest, id: int) -> HttpResponse:
    return reply_all(Product.objects.filter(category_id=id).order_by("id")[:PAGE_SIZE])


urlpatterns = [path("products/<int:id>", product), path("categories/<int:id>", category)]
