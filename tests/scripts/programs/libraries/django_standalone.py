"""settings.configure() and django.setup() at the top, then the ORM and a template in tasks."""

# Unguarded, it fails with: settings are not configured

from concurrent.futures import ProcessPoolExecutor

import django
from django.conf import settings

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
)
django.setup()

from django.db import connection, models
from django.template import Context, Template


class Page(models.Model):
    title = models.CharField(max_length=50)

    class Meta:
        app_label = "site"


def render(pk):
    return Template("{{ page.title|title }}").render(Context({"page": Page.objects.get(pk=pk)}))


if __name__ == "__main__":
    with connection.schema_editor() as editor:
        editor.create_model(Page)
    page = Page.objects.create(title="about us")
    connection.close()
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(render, page.pk).result())
