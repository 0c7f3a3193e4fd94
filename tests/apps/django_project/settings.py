"""A project for test_django.py, which gives it its databases."""

import json
import os

SECRET_KEY = "for tests"
INSTALLED_APPS = ["shop.apps.Shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
TIME_ZONE = "UTC"
DATABASES = json.loads(os.environ["SHOP_DATABASES"])
