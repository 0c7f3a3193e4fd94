from concurrent.futures import ThreadPoolExecutor

from django.core.exceptions import ImproperlyConfigured
from django.test import SimpleTestCase, TransactionTestCase, override_settings
from django.utils import timezone, translation

from glasspool import SerializationError, worker_state
from glasspool.django import Executor

from . import tasks
from .models import Item
from .tasks import executor


class Rows(TransactionTestCase):
    def test_a_task_reads_and_writes_the_test_database(self):
        Item.objects.create(name="from the test")
        executor.submit(tasks.add, name="from a task").result()
        expected = ["from the test", "from a task"]
        assert tasks.names() == executor.run(tasks.names) == expected
        assert executor.run(tasks.names_async) == expected

    def test_a_task_sends_no_real_mail(self):
        assert "locmem" in executor.run(tasks.setting, "EMAIL_BACKEND")


class Instances(TransactionTestCase):
    def test_instances_cross_both_ways(self):
        items = list(executor.map(tasks.add, "abc"))
        assert list(executor.map(tasks.rename, items, "xyz")) == items
        assert [item.name for item in executor.run(tasks.all_items)] == list("xyz")
        assert not executor.run(tasks.is_connected)

    def test_a_queryset_must_be_loaded_first(self):
        with self.assertRaisesRegex(SerializationError, r"list\(queryset\)"):
            executor.run(len, Item.objects.all())


class Options(TransactionTestCase):
    @override_settings(USE_THOUSAND_SEPARATOR=True)
    def test_the_module_and_initializer_can_use_models_and_tasks_keep_their_names(self):
        tasks.add("first")
        with Executor(1, module="shop.tasks", initializer="names", concurrency=2) as own:
            finished = []
            own.on("task:finished", lambda event: finished.append(event.task))
            assert own.run(worker_state) == own.run("names") == ["first"]
            assert own.run(tasks.names_async) == ["first"]
        assert finished[1:] == ["names", "shop.tasks.names_async"]


class Locales(SimpleTestCase):
    def test_each_kind_of_call_follows_its_caller(self):
        german = ("Montag", "Asia/Tokyo")
        with translation.override("de"), timezone.override("Asia/Tokyo"):
            assert executor.run(tasks.locale) == executor.run(tasks.locale_async) == german
            assert executor.broadcast(tasks.locale) == {0: german}
            future = executor.submit(tasks.locale)
            with executor.stream(tasks.locales, "ab") as stream:
                assert list(stream) == [german] * 2
            maps = [
                executor.map(tasks.locale, range(200), **options)
                for options in ({}, {"chunksize": 7}, {"buffersize": 2})
            ]
        assert executor.run(tasks.locale) == ("Monday", "UTC")
        assert future.result() == german
        assert [set(results) for results in maps] == [{german}] * 3
        with translation.override("fr"):
            assert executor.run(tasks.locale) == ("lundi", "UTC")
        with translation.override(None):
            assert executor.run(translation.get_language) is None

    def test_callers_share_a_batch_only_if_they_have_the_same_language(self):
        def call(language):
            with translation.override(language):
                return batched(None)

        batched = executor.batched(tasks.monday_and_size, max_size=2, max_wait=60)
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(call, ["de", "fr"] * 2))
        assert results == [("Montag", 2), ("lundi", 2)] * 2


class Refusals(SimpleTestCase):
    """Alone, these get no test database. They are not run with the others."""

    def check_the_real_database_is_refused(self):
        for task in tasks.names, tasks.names_async:
            with self.assertRaisesRegex(ImproperlyConfigured, "'default' is not a test database"):
                executor.run(task)
