from django.conf import settings
from django.db import connection
from django.utils import timezone, translation

from glasspool import register
from glasspool.django import Executor

from .models import Item

executor = Executor(1)


@register
def names():
    return [item.name for item in Item.objects.order_by("pk")]


async def names_async():
    return [item.name async for item in Item.objects.order_by("pk")]


def add(name):
    return Item.objects.create(name=name)


def rename(item, name):
    item.name = name
    item.save()
    return item


def all_items():
    return Item.objects.all()


def locale(_=None):
    return translation.gettext("Monday"), timezone.get_current_timezone_name()


async def locale_async():
    return locale()


def locales(items):
    yield from map(locale, items)


def monday_and_size(items):
    return [(translation.gettext("Monday"), len(items))] * len(items)


def is_connected():
    return connection.connection is not None


def break_connection():
    connection.set_autocommit(False)
    add("never committed")


def setting(name):
    return getattr(settings, name)
