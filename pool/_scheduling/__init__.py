"""Makes every decision about tasks and workers. It does no I/O, and is told the time."""
