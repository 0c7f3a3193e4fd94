from django.db import models


class Job(models.Model):
    """Counts the primes below `limit`."""

    limit = models.PositiveBigIntegerField()
    primes = models.PositiveBigIntegerField(null=True)
