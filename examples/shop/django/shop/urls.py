from django.urls import path, re_path

from . import api, views

urlpatterns = [
    path("products/<int:id>", views.product),
    re_path(r"^products/slug/(?P<slug>[^\x00]+)$", views.product_by_slug),
    path("cart", views.cart),
    path("categories/<int:id>", views.category),
    path("orders", views.order),
]
handler400 = api.bad_request
