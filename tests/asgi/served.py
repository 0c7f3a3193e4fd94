"""The application that test_servers.py runs under real servers. SETUP and MODULE configure it."""

import os

from asgi.apps import SETUPS

from glasspool import Pool
from support import tasks

pool = Pool(os.environ.get("MODULE"), size=2, max_restarts=0)
pool.on("task:queued", lambda event: print("accepted", flush=True))
pool.on("pool:closed", lambda event: print("pool closed", flush=True))
gate = tasks.Gate(os.environ["FOLDER"])
first_calls = [(tasks.segfault, (), None), (tasks.hold, (gate,), 0.01)]


async def work(pool):
    fn, args, timeout = first_calls.pop(0) if first_calls else (tasks.hold, (gate,), None)
    return await pool.run(fn, *args, timeout=timeout)


app = SETUPS[os.environ["SETUP"]](work, pool, debug=True)
