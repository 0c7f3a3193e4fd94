from django.forms import modelform_factory
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

import glasspool

from .models import Job
from .tasks import count_primes, executor

JobForm = modelform_factory(Job, fields=["limit"])


def start(request: HttpRequest) -> HttpResponse:
    form = JobForm(request.POST or None)
    if not form.is_valid():
        return render(request, "primes/start.html", {"form": form})
    job = form.save()
    with glasspool.labels(job=job.pk):
        executor.submit(count_primes, job)
    return redirect("show", job.pk)


def task_of(job_id: int) -> glasspool.TaskStats | None:
    return next((task for task in executor.tasks() if task.labels.get("job") == str(job_id)), None)


def show(request: HttpRequest, job_id: int) -> HttpResponse:
    task = task_of(job_id)  # Before the row, so that a job that ends just now has its result.
    job = get_object_or_404(Job, pk=job_id)
    return render(request, "primes/show.html", {"job": job, "task": task})


@require_POST  # type: ignore[untyped-decorator]
def cancel(request: HttpRequest, job_id: int) -> HttpResponse:
    if task := task_of(job_id):
        executor.abort(task.id)
    return redirect("show", job_id)
