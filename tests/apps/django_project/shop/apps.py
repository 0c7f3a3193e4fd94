import os

from django.apps import AppConfig

from glasspool import is_worker


class Shop(AppConfig):
    name = "shop"

    def ready(self):
        if os.environ.get("SHOP_STARTS_EARLY") and not is_worker():
            from .tasks import executor

            executor.ready()
