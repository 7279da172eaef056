"""Running `gunicorn` in this directory serves the shop on PORT."""

import os

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")

wsgi_app = "django.core.wsgi:get_wsgi_application()"
bind = f"127.0.0.1:{os.environ.get('PORT', '8000')}"
threads = 16
keepalive = 60
graceful_timeout = 2
control_socket_disable = True
