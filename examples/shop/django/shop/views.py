"""The routes. Saving a product is all it takes to keep the cache right."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from cacheguard.django import get_cache

from .api import PAGE_SIZE, cart_ids, edit, reply, reply_all
from .models import products


@require_http_methods(["GET", "POST"])
def product(request: HttpRequest, id: int) -> HttpResponse:
    found = products.get(id)
    return edit(request, found) if found and request.method == "POST" else reply(found)


@require_GET
def product_by_slug(request: HttpRequest, slug: str) -> HttpResponse:
    return reply(products.get(slug=slug))


@require_GET
def cart(request: HttpRequest) -> HttpResponse:
    ids = cart_ids(request)
    found = products.in_bulk(ids)
    return reply_all(found[id] for id in ids if id in found)


@require_GET
def category(request: HttpRequest, id: int) -> HttpResponse:
    return reply_all(products.list(category_id=id, limit=PAGE_SIZE))


@require_POST
def order(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"number": get_cache().next("orders")})
