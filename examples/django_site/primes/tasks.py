import math

from glasspool import check_cancelled, report_progress
from glasspool.django import Executor

from .models import Job

executor = Executor(2, max_queue=20)


def count_primes(job: Job) -> None:
    count = 0
    for number in range(2, job.limit):
        check_cancelled()
        report_progress(number, job.limit)
        count += all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
    job.primes = count
    job.save(update_fields=["primes"])
