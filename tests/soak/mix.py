"""What the soak runs: its pools, and the calls that it makes on them."""

from dataclasses import dataclass
from itertools import accumulate

from . import tasks


@dataclass(frozen=True)
class Profile:
    options: dict
    # Its share of the kills. A traced worker is slow to replace, since it imports the SDK.
    # With none, its workers last the whole run, so that a leak in them would show.
    violence: float
    traced: bool = False
    executor: bool = False  # An `Executor`, which threads call, and not a `Pool`.

    @property
    def share(self):
        """Of the tasks. A span costs more than all the rest of a tiny task."""
        return 1 if self.traced else 3


PROFILES = {
    "plain": Profile({"max_queue": 96}, violence=1),
    "fair": Profile({"max_queue": 32, "max_queue_wait": 0.1, "fair_by": "tenant"}, violence=1),
    "calm": Profile({"max_queue": None, "kill_on_cancel": False}, violence=0, traced=True),
    "threads": Profile({"concurrency": 3, "max_queue": 64, "max_tasks_per_worker": 700}, 1),
    "hurried": Profile({"max_queue": 128, "max_queue_wait": 0.01, "max_tasks_per_worker": 500}, 1),
    "traced": Profile({"max_queue": 96, "max_queue_wait": 0.1}, violence=0.05, traced=True),
    "traced-threads": Profile({"concurrency": 2, "max_tasks_per_worker": 2000}, 0.05, True),
    "executor": Profile({"max_tasks_per_worker": 3000}, violence=0.5, executor=True),
    "traced-executor": Profile(
        {"concurrency": 2, "max_queue": 8, "fair_by": "tenant"}, 0.05, True, executor=True
    ),
}
SIZE = 2
CALLERS = (3, 16, 48, 48, 160)  # The last is overload for the pools with a short queue.
THREADS = (2, 8, 16)

# Either side of the sizes at which a payload leaves the pipe, and is copied by a thread.
SIZES = (0, 1000, 16_000, 17_000, 48_000, 50_000, 70_000, 200_000)
LARGE = 2_200_000
NO_LABELS = {}


class Call:
    """One submission: what was asked, and what its caller and the events then said of it."""

    args = ()
    timeout = cancel_after = abort_after = None
    labels = NO_LABELS
    task_id = progress = None
    priority = 0
    ends = "ok"  # When nothing gets in its way.
    outcome = finished = None
    started = 0
    submitted = queued = fatal = False
    max_wait = None  # Set for an item of a `batched` function.
    aborted_at_start = False
    given_up = False  # Its caller may have stopped waiting.
    withdrawn = False  # Its future's `cancel()` returned True.

    def __init__(self, serial):
        self.serial = self.expected = serial
        self.serials = (serial,)  # Of all that it runs.
        self.calls = (self,)
        self.fn = tasks.echo

    def __iter__(self):
        return iter(self.calls)


class Stream(Call):
    """A generator task. Its reader leaves after `read` items, if that is not None."""

    def __init__(self, serial, random, shape=None):
        super().__init__(serial)
        # Either side of the number of items, and of the bytes, that a stream may run ahead.
        self.length, self.padding = shape or random.choice(((0, 0), (5, 0), (300, 0), (30, 70_000)))
        self.ends = "error" if random.random() < 0.1 else "ok"
        self.fn, self.args = tasks.count, (self.length, self.padding, self.ends == "error")
        self.read = random.randint(1, self.length + 1) if random.random() < 0.3 else None
        self.pause = random.choice((0, 0, 0.01))
        self.labels = {"job": str(serial)}
        self.inner = None  # What its reader waits for after the first item.


def _nested_streams(profile, random, serials):
    """Paused streams take every lane, and their reader needs one more call before it reads on."""
    inner = Call(next(serials))
    inner.labels = {"job": str(inner.serial)}  # It replaces the label of the blocks around it.
    for _ in range(SIZE * profile.options.get("concurrency", 1)):
        stream = Stream(next(serials), random, shape=(300, 0))
        stream.inner, stream.calls = inner, (stream, *inner.calls)
        inner = stream
    return inner


class Chunk(Call):
    """One task of a batch."""

    def __init__(self, items, labels):
        super().__init__(items[0][0])
        self.items, self.labels = items, labels
        self.serials = [serial for serial, _ in items]
        self.fatal = any(action == "die" for _, action in items)


class UnseenCall(Call):
    """One task of a broadcast, or of a batch with no `chunksize`. Only the pool knows its part."""

    def __init__(self, fatal, given_up, labels=NO_LABELS):
        super().__init__(None)
        self.serials, self.fatal, self.given_up, self.labels = (), fatal, given_up, labels


class Batch:
    """One `map` or `imap`. Its reader leaves after `read` results, if that is not None."""

    raised = None
    given_up = False

    def __init__(self, profile, random, serials):
        self.size = random.choice((None, None, 1, 1, 3, 16))
        count = random.randint(0, {None: 400, 1: 60}.get(self.size, 100))
        odds = 1000, random.choice((0, 0, 30 if self.size else 5)), 0.2 * profile.violence
        actions = random.choices(("echo", "fail", "die"), odds, k=count)
        self.items = [(next(serials), action) for action in actions]
        self.is_fatal = "die" in actions
        starts = range(0, count, self.size) if self.size else ()
        self.labels = {"batch": str(next(serials))} if random.random() < 0.5 else NO_LABELS
        self.calls = [Chunk(self.items[at : at + self.size], self.labels) for at in starts]
        self.lazy = profile.executor or random.random() < 0.6
        self.ordered = profile.executor or not self.lazy or random.random() < 0.5
        self.keep_going = not profile.executor and random.random() < 0.5
        self.async_source = random.random() < 0.3
        self.buffersize = random.choice((None, None, 1, 8, 100))
        self.read = random.randint(1, count + 1) if self.lazy and random.random() < 0.2 else None
        self.got = []

    def __iter__(self):
        """The calls that stand for its tasks, in the order of their submission."""
        yield from self.calls.copy()
        while self.size is None:
            self.calls.append(UnseenCall(self.is_fatal, self.given_up, self.labels))
            yield self.calls[-1]


def _tiny(call, random):
    pass


def _named(call, random):
    call.fn = "echo"


def _prioritized(call, random):
    call.priority = random.randint(-2, 2)


def _busy(call, random):
    call.fn, call.args = tasks.spin, (random.uniform(0, 0.0004),)


def _payload(call, random, size=None):
    size = random.choice(SIZES) if size is None else size
    payload = random.choice((bytes, bytearray))(random.randbytes(101) * (size // 101))
    call.fn, call.args, call.expected = tasks.reverse, (payload,), (call.serial, payload[::-1])
    if random.random() < 0.2:
        call.cancel_after = random.uniform(0, 0.003)


def _large(call, random):
    _payload(call, random, LARGE)


def _failing(call, random):
    call.fn, call.ends = tasks.fail, "error"


def _unknown(call, random):
    call.fn, call.ends = f"unknown-{call.serial}", "unknown"


def _async(call, random):
    call.fn = tasks.nap


def _reporting(call, random):
    call.fn = tasks.report


def _cancelled_as_it_ends(call, random):
    call.cancel_after = random.uniform(0, 0.002)


def _aborted_as_it_ends(call, random):
    call.fn, call.args = tasks.spin, (random.uniform(0, 0.001),)
    call.abort_after = random.uniform(0, 0.003)


def _aborted(call, random):
    call.fn, call.ends = tasks.hang_politely, None
    call.abort_after = random.uniform(0.001, 0.01)


def _item(call, random):
    action = random.choices(("echo", "fail"), (20, 1))[0]
    call.fn, call.args, call.max_wait = tasks.items, (action,), random.choice((0, 0, 0.002))
    call.ends = "ok" if action == "echo" else "error"
    call.priority = random.choice((0, 0, 0, 1))


def _cancelled_item(call, random):
    _item(call, random)
    call.cancel_after = random.uniform(0, 0.004)


def _item_aborted_in_its_batch(call, random):
    _item(call, random)
    call.args, call.ends, call.aborted_at_start = ("linger",), "ok", True


def _fatal_item(call, random):
    _item(call, random)
    call.args, call.ends, call.fatal = ("die",), None, True


def _advancing(call, random):
    call.fn, call.labels = tasks.advance, {"job": str(call.serial)}
    call.expected = call.serial, call.labels


def _timed_out_as_it_ends(call, random):
    call.fn, call.args, call.timeout = tasks.spin, (random.uniform(0.0005, 0.0015),), 0.001


def _polite(call, random):
    call.fn, call.ends = tasks.hang_politely, None
    setattr(call, random.choice(("timeout", "cancel_after")), random.uniform(0.001, 0.01))


def _stubborn(call, random):
    _polite(call, random)
    call.fn = tasks.hang


def _fatal(call, random):
    call.fn, call.ends, call.fatal = tasks.die, None, True


def weights(profile):
    """Calls of each kind in about 10,000."""
    violent = profile.violence > 0
    return {
        _tiny: 7500,
        _named: 1500,
        _prioritized: 300,
        _busy: 150,
        _payload: 80,
        _large: 1,
        _failing: 60,
        _unknown: 5,
        _async: 30 if profile.traced else 1,
        _reporting: 30 if profile.traced else 0,
        _cancelled_as_it_ends: 300,
        _aborted_as_it_ends: 60,
        _aborted: 8 * violent,
        _advancing: 30,
        _item: 1200,
        _cancelled_item: 0 if profile.executor else 60,
        _item_aborted_in_its_batch: 30,
        _fatal_item: min(profile.violence * 10, 1),
        _timed_out_as_it_ends: 10 * violent,
        _polite: 8 * violent,
        _stubborn: min(profile.violence * 10, 1),
        _fatal: min(profile.violence * 10, 1),
        Batch: 100,
        Stream: 0 if profile.executor else 40,
        _nested_streams: 0 if profile.executor else 1,
    }


def work(profile, random, serials):
    """What callers do next, without end: each is a `Call`, a `Stream` or a `Batch`."""
    kinds = weights(profile)
    shapes, cumulative = list(kinds), list(accumulate(kinds.values()))
    while True:
        for shape in random.choices(shapes, cum_weights=cumulative, k=256):
            if shape is Batch:
                yield Batch(profile, random, serials)
            elif shape is Stream:
                yield Stream(next(serials), random)
            elif shape is _nested_streams:
                yield shape(profile, random, serials)
            else:
                call = Call(next(serials))
                if random.random() < 0.3:
                    call.labels = {"tenant": random.choice("abc")}
                shape(call, random)
                if profile.executor and call.ends is None and call.cancel_after:
                    # A future cannot cancel a task that has started.
                    call.timeout, call.cancel_after = call.cancel_after, None
                yield call
