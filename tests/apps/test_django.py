"""Runs the project in django_project/, whose own tests hold most of the checks."""

import contextlib
import json
import os
import sqlite3
import textwrap

import pytest

from support.programs import ROOT

PROJECT = ROOT / "tests/apps/django_project"


@pytest.fixture
def real(tmp_path):
    """The project's real database, which has one row."""
    path = tmp_path / "real.sqlite3"
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("create table shop_item (id integer primary key, name text)")
        database.execute("insert into shop_item (name) values ('real')")
    return path


@pytest.fixture
def env(real):
    def make(test_name=f"{real.parent}/test.sqlite3", **others):
        default = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(real), "CONN_MAX_AGE": 600}
        databases = {"default": default | {"TEST": {"NAME": test_name}}}
        return os.environ | others | {"SHOP_DATABASES": json.dumps(databases)}

    return make


@pytest.fixture
def manage(start_python, real):
    """Runs `manage.py test`, which must leave the real database alone."""

    def run(*args, env):
        before = real.read_bytes()
        process = start_python(PROJECT / "manage.py", "test", *args, env=env)
        report = process.communicate(timeout=100)[1]
        assert real.read_bytes() == before
        return report

    return run


@pytest.fixture
def script(run_python, env, tmp_path):
    def run(source):
        (path := tmp_path / "script.py").write_text(textwrap.dedent(source))
        variables = env(PYTHONPATH=str(PROJECT), DJANGO_SETTINGS_MODULE="settings")
        return run_python(path, env=variables)[0].splitlines()

    return run


@pytest.mark.parametrize("processes", [1, 2])
def test_an_executor_that_started_before_the_tests_uses_their_database(manage, env, processes):
    report = manage("shop", f"--parallel={processes}", env=env(SHOP_STARTS_EARLY="yes"))
    assert "Ran 7 tests" in report and "\nOK\n" in report, report


def test_a_test_database_in_memory_is_a_clear_error(manage, env):
    report = manage("shop.tests.Rows", env=env(test_name=None, SHOP_STARTS_EARLY="yes"))
    assert "ImproperlyConfigured: The database 'default' is in the parent's memory" in report
    assert "FAILED (errors=1)" in report  # The task that needs no database has run.


def test_tests_that_have_no_test_database_cannot_reach_the_real_one(manage, env):
    report = manage("shop.tests.Refusals.check_the_real_database_is_refused", env=env())
    assert "Ran 1 test" in report and "\nOK\n" in report, report


def test_a_connection_lasts_until_it_is_stale_and_each_task_has_its_callers_database(script):
    assert script("""
        import shutil, time
        import django
        django.setup()
        from django.db import connection
        from shop.tasks import *

        if __name__ == "__main__":
            print(executor.run(names), executor.run(is_connected))
            executor.run(break_connection)
            print(executor.run(is_connected), executor.run(names))

            database = connection.settings_dict
            copy = shutil.copy(database["NAME"], database["NAME"] + ".copy")
            executor.submit(time.sleep, 0.05)
            executor.submit(add, "queued before the change")
            database.update(NAME=copy, CONN_MAX_AGE=0)
            print(executor.run(names), executor.run(is_connected))
    """) == ["['real'] True", "False ['real']", "['real'] False"]


def test_settings_from_configure_reach_workers_and_the_end_of_tests_frees_nothing(script, real):
    before = real.read_bytes()
    output = script("""
        import json, os
        import django
        from django.conf import settings
        databases = json.loads(os.environ["SHOP_DATABASES"])
        settings.configure(INSTALLED_APPS=["shop"], DATABASES=databases)
        django.setup()
        from django.test import utils
        from shop.tasks import *

        if __name__ == "__main__":
            print(executor.run(names))
            utils.setup_test_environment()
            made = utils.setup_databases(0, False)
            executor.run(add, "test")
            print(executor.run(names))
            utils.teardown_databases(made, 0)
            utils.teardown_test_environment()
            print(executor.submit(add, "late").exception())
    """)
    assert output[:2] == ["['real']", "['test']"] and "not a test database" in output[2]
    assert real.read_bytes() == before


def test_a_plain_executor_names_the_cure(script):
    output = script("""
        import traceback
        import django
        from glasspool import Executor

        def show(error):
            text = "".join(traceback.format_exception(error))
            print(type(error).__name__, "glasspool.django.Executor" in text)

        if __name__ == "__main__":
            django.setup()
            from shop.tasks import Item, names
            with Executor(1) as plain:
                show(plain.submit(names).exception())
                show(plain.submit(str, Item()).exception())
                show(plain.submit(exec, "import shop.models").exception())
            with Executor(1, module="shop.tasks", max_restarts=0) as plain:
                show(plain.submit("names").exception())
            with Executor(1, initializer=django.setup) as plain:
                print(plain.run(names))
    """)
    assert output == [
        *["SerializationError True"] * 2,
        "AppRegistryNotReady True",
        "WorkerCrashError True",
        "['real']",
    ]
