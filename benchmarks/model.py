"""`batched` and `fair_by`, with the sentence embedder of examples/model_service."""

import asyncio
import functools
import itertools
import math
import random
import statistics
from time import perf_counter

from examples.model_service.service import MODEL
from glasspool import Pool, RejectedError, labels

from .harness import OURS, Row, check, compare, printed, selection
from .pools import WORKERS, instrumented

BATCH = 32  # The default `max_size`.
CALLERS = 2 * WORKERS * BATCH
MAX_QUEUE = 256
SECONDS = 0.4
WORDS = (  # noqa: SIM905
    "how to reset my password cheap flights from london red running shoes for women weather in "
    "paris tomorrow best pizza near me return an order opening hours of the museum tax refund"
).split()


def _texts(fewest_words, most_words):
    choose = random.Random(0)
    lengths = [choose.randint(fewest_words, most_words) for _ in range(5 * BATCH)]
    return [" ".join(choose.choices(WORDS, k=length)) for length in lengths]


def _pool(name, **options):
    options |= {"name": name, "size": WORKERS, "timeout": 60, "max_queue": MAX_QUEUE}
    pool = Pool("examples.model_service.model", initializer="load", initargs=(MODEL,), **options)
    return instrumented(pool)


async def _single(pool, text):
    return (await pool.run("embed_all", [text]))[0]


async def _checked(embed, text, expected):
    vector = await embed(text)
    check(len(vector) == 384 and math.dist(vector[:4], expected[text][:4]) < 1e-4, "the model")


async def _rate(embed, texts, callers=CALLERS):
    source, done, start = itertools.cycle(texts), 0, perf_counter()

    async def caller():
        nonlocal done
        while perf_counter() < start + SECONDS:
            await embed(next(source))
            done += 1

    await asyncio.gather(*(caller() for _ in range(callers)))
    return done / (perf_counter() - start)


async def _rate_of_whole_lists(pool, texts):
    """The most that batching could give: each call already has a full list."""
    lists = [texts[at : at + BATCH] for at in range(0, len(texts), BATCH)]

    async def embed_all(batch):
        check(len(await pool.run("embed_all", batch)) == BATCH, "the model")

    return BATCH * await _rate(embed_all, lists, CALLERS // BATCH)


async def _milliseconds(embed, text):
    start = perf_counter()
    await embed(text)
    return (perf_counter() - start) * 1e3


async def _lone_calls(ways, texts):
    """The two ways alternate call by call, since they differ by less than the machine drifts."""
    samples = {name: [] for name in ways}
    for _ in range(selection.rounds or 7):
        times = {name: [] for name in ways}
        for number, text in enumerate(texts[:60]):
            for name in sorted(ways, reverse=bool(number % 2)):
                times[name].append(await _milliseconds(ways[name], text))
        for name, each in times.items():
            samples[name].append(statistics.median(each))
    return printed(Row("Embedding, a lone call", "ms", samples))


async def _beside_a_flood(pool, embed, texts):
    """The quiet tenant's refusals, its waits, and the mean time of a task or batch."""
    waits, task_times, refusals, flood_refusals = [], [], 0, 0
    source, flooding, choose = itertools.cycle(texts), set(), random.Random(0)

    def finished(event):
        if event.outcome == "ok":
            # Each item of a batch reports an equal share of the batch's time.
            size = event.batch_size or 1
            task_times.append((event.duration * size, 1 / size))
            if event.labels["tenant"] == "quiet":
                waits.append(event.wait)

    async def flood_once():
        nonlocal flood_refusals
        try:
            await embed(next(source))
        except RejectedError:
            flood_refusals += 1

    async def flood():
        with labels(tenant="flood"):
            while True:
                for _ in range(MAX_QUEUE if not flooding else 16):
                    flooding.add(call := asyncio.create_task(flood_once()))
                    call.add_done_callback(flooding.discard)
                await asyncio.sleep(0.001)

    flooder = asyncio.create_task(flood())
    while not flood_refusals:
        await asyncio.sleep(0.01)
    unsubscribe, calls, end = pool.on("task:finished", finished), 0, perf_counter() + 2
    with labels(tenant="quiet"):
        while perf_counter() < end:
            await asyncio.sleep(choose.uniform(0, 0.01))
            calls += 1
            try:
                await embed(next(source))
            except RejectedError:
                refusals += 1
    unsubscribe()
    flooder.cancel()
    await asyncio.gather(*flooding)
    task_time = statistics.fmean(*zip(*task_times, strict=True))
    return refusals / calls * 100, [wait / task_time for wait in waits]


async def _fairness(pools, kind, make_embed, texts):
    refused, median, longest = {}, {}, {}
    for name, pool in pools.items():
        share, waits = await _beside_a_flood(pool, make_embed(pool), texts)
        refused[name] = [share]
        if waits:
            median[name], longest[name] = [statistics.median(waits)], [max(waits)]
    others = tuple(name for name in pools if name != OURS)
    return printed(
        Row(f"Quiet tenant, {kind}, refused", "per 100", refused, others),
        Row(f"Quiet tenant, {kind}, median wait", "tasks", median, others),
        Row(f"Quiet tenant, {kind}, longest wait", "tasks", longest, others),
    )


async def model():
    queries, sentences = _texts(2, 6), _texts(10, 25)
    async with _pool("plain") as pool, _pool("fair", fair_by="tenant") as fair:
        expected = {text: await _single(pool, text) for text in queries + sentences}

        def single(pool):
            return functools.partial(_checked, functools.partial(_single, pool), expected=expected)

        def batched(pool):
            return functools.partial(_checked, pool.batched("embed_all"), expected=expected)

        ways, rows = {"batched": batched(pool), "single calls": single(pool)}, []
        for kind, texts in ("2 to 6 words", queries), ("10 to 25 words", sentences):
            measures = {name: functools.partial(_rate, way, texts) for name, way in ways.items()}
            measures["whole lists"] = functools.partial(_rate_of_whole_lists, pool, texts)
            rows.append(await compare(f"Embedding {kind}, under load", "texts/s", measures, 5))
        if selection.has_row("Embedding, a lone call"):
            rows += await _lone_calls(ways, queries)
        for kind, make_embed in ("single calls", single), ("batched", batched):
            if selection.has_row(f"Quiet tenant, {kind}"):
                pools = {OURS: fair, "without fair_by": pool}
                rows += await _fairness(pools, kind, make_embed, queries)
    return rows
