import os
import secrets
from pathlib import Path

DATA = Path(os.environ.get("SITE_DATA", Path(__file__).parent))

SECRET_KEY = secrets.token_hex()  # This site signs nothing that must outlast a process.
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
INSTALLED_APPS = ["examples.django_site.primes"]
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
ROOT_URLCONF = "examples.django_site.primes.urls"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA / "site.sqlite3",
        # By default the test database is in memory, where workers cannot reach it.
        "TEST": {"NAME": DATA / "test.sqlite3"},
    }
}
