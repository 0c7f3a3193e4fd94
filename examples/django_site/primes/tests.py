"""Workers see only committed rows, so these tests are `TransactionTestCase`s."""

import time

from django.test import TransactionTestCase

from .models import Job
from .tasks import count_primes, executor


class TaskTests(TransactionTestCase):
    def test_a_worker_saves_its_result_in_the_test_database(self) -> None:
        job = Job.objects.create(limit=100)
        executor.run(count_primes, job)
        job.refresh_from_db()
        self.assertEqual(job.primes, 25)


class PageTests(TransactionTestCase):
    def wait_for(self, page: str, text: str) -> None:
        deadline = time.monotonic() + 60
        while text not in (content := self.client.get(page).content.decode()):
            self.assertLess(time.monotonic(), deadline, content)
            time.sleep(0.02)

    def test_the_page_shows_the_result(self) -> None:
        page = self.client.post("/", {"limit": 1000}).url
        self.wait_for(page, "Done: there are 168.")

    def test_a_long_job_shows_progress_and_can_be_cancelled(self) -> None:
        page = self.client.post("/", {"limit": 10**8}).url
        self.addCleanup(self.client.post, f"{page}/cancel")
        self.wait_for(page, "<progress")
        self.assertContains(self.client.post(f"{page}/cancel", follow=True), "no result")
        self.assertEqual(executor.tasks(), [])
