import multiprocessing
import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    # With another start method, `--parallel` copies a SQLite database into memory.
    multiprocessing.set_start_method("fork")
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    execute_from_command_line()
