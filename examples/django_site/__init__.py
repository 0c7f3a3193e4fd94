"""A Django site that starts a long job, shows its progress and cancels it.

python -m examples.django_site.manage migrate
gunicorn --threads 8 examples.django_site.wsgi
python -m examples.django_site.manage test examples.django_site

An executor knows only the tasks of its own process, so gunicorn runs one process with threads.
"""
