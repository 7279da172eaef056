"""Reads requests and writes replies."""

import json
import re
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import BadRequest
from django.db import DataError, IntegrityError
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, JsonResponse

PAGE_SIZE = 20
EDITABLE = {"slug": str, "name": str, "category_id": int, "price": int}


def as_json(product: Model) -> dict[str, Any]:
    return {name: getattr(product, name) for name in ("id", *EDITABLE)}


def reply(product: Model | None) -> HttpResponse:
    if product is None:
        return JsonResponse({"error": "no such product"}, status=404)
    return JsonResponse(as_json(product))


def reply_all(products: Iterable[Model]) -> HttpResponse:
    return JsonResponse([as_json(product) for product in products], safe=False)


def cart_ids(request: HttpRequest) -> list[int]:
    ids = request.GET.get("ids", "")
    if not re.fullmatch(r"([0-9]{1,18}(,[0-9]{1,18}){0,49})?", ids):
        raise BadRequest("ids must be up to 50 numbers, with commas between them")
    return [int(id) for id in ids.split(",") if id]


def edit(request: HttpRequest, product: Model) -> HttpResponse:
    """Save the fields in the request's body, and no others."""
    try:
        changes = json.loads(request.body)
    except ValueError:
        changes = None
    if not isinstance(changes, dict) or any(
        type(v) is not EDITABLE.get(k) for k, v in changes.items()
    ):
        raise BadRequest(f"the body must be a JSON object with some of {', '.join(EDITABLE)}")
    for name, value in changes.items():
        setattr(product, name, value)
    try:
        product.save(update_fields=changes)
    except IntegrityError:
        return JsonResponse({"error": "that slug is taken"}, status=409)
    except DataError as error:
        raise BadRequest("a value doesn't fit its column") from error
    return reply(product)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return JsonResponse({"error": str(exception)}, status=400)
