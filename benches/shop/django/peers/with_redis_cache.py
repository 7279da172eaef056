"""The benchmark's routes on Django's own cache. It caches missing rows too, and has no locking."""

from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.urls import path

from shop.api import PAGE_SIZE, edit, reply, reply_all

from .models import Product


def product(request: HttpRequest, id: int) -> HttpResponse:
    found = cache.get_or_set(f"product:{id}", lambda: Product.objects.filter(pk=id).first())
    if found is None or request.method != "POST":
        return reply(found)
    keys = {f"product:{id}", f"category:{found.category_id}"}
    response = edit(request, found)  # has committed when it returns
    cache.delete_many(keys | {f"category:{found.category_id}"})
    return response


def category(request: HttpRequest, id: int) -> HttpResponse:
    def load() -> list[Product]:
        return list(Product.objects.filter(category_id=id).order_by("id")[:PAGE_SIZE])

    return reply_all(cache.get_or_set(f"category:{id}", load) or [])


urlpatterns = [path("products/<int:id>", product), path("categories/<int:id>", category)]
