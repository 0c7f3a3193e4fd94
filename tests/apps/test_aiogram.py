import asyncio
import contextlib
import gc
import io
import os

import aiohttp
import pytest
from aiogram import Bot, Dispatcher, F, Router
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.webhook.aiohttp_server import SimpleRequestHandler, setup_application
from aiohttp import web
from PIL import Image

from glasspool import Pool, WorkerCrashError
from glasspool.aiogram import install
from support import tasks
from support.bot_api import TOKEN, BotApi, serving
from support.calls import one_loop, until

pytestmark = [pytest.mark.anyio, one_loop]


@pytest.fixture
async def api():
    api = BotApi()
    async with serving(api.app) as api.url:
        yield api


@pytest.fixture
async def bot(api):
    async with Bot(TOKEN, AiohttpSession(api=TelegramAPIServer.from_base(api.url))) as bot:
        yield bot


@pytest.fixture
def gate(tmp_path):
    return tasks.Gate(tmp_path)


@pytest.fixture
def dispatcher(gate):
    """Each handler waits at the gate, and then replies in its own way."""
    dispatcher = Dispatcher()

    @dispatcher.message(F.text)
    async def handle(message, pool):
        await pool.run(tasks.hold, gate)
        if message.text == "raised":
            raise LookupError
        reply = message.answer(f"{message.text} {await pool.run(tasks.add, 1, 2)}")
        if message.text == "returned":
            return reply
        await reply

    @dispatcher.error()
    async def apologize(event):
        await event.update.message.answer("sorry")

    return dispatcher


def poll(dispatcher, bot, **options):
    return asyncio.create_task(dispatcher.start_polling(bot, handle_signals=False, **options))


async def still_waiting(task):
    return not (await asyncio.wait([task], timeout=0.1))[0]


@pytest.mark.parametrize(
    ("text", "reply"), [("sent", "sent 3"), ("returned", "returned 3"), ("raised", "sorry")]
)
async def test_stopping_mid_task_still_sends_the_reply(
    make_pool, dispatcher, api, bot, gate, text, reply
):
    install(dispatcher, pool := make_pool())
    replies_at_shutdown = []
    dispatcher.shutdown.register(lambda: replies_at_shutdown.append(api.replies.qsize()))
    polling = poll(dispatcher, bot)
    api.user_sends(text)
    await until(gate.is_reached)
    stopping = asyncio.create_task(dispatcher.stop_polling())
    assert await still_waiting(stopping)
    gate.open()
    await asyncio.gather(polling, stopping)
    assert (replies_at_shutdown, api.replies.get_nowait()) == ([1], reply)
    assert pool.stats().state == "closed"


@pytest.mark.filterwarnings("ignore:coroutine 'Dispatcher._process_update' was never awaited")
@pytest.mark.parametrize("options", [{"tasks_concurrency_limit": 1}, {"handle_as_tasks": False}])
async def test_updates_that_aiogram_holds_back_at_a_stop_are_handled_after_the_next_start(
    make_pool, dispatcher, api, bot, gate, options
):
    install(dispatcher, make_pool(kill_timeout=0))
    for text in "abc":
        api.user_sends(text)
    polling = poll(dispatcher, bot, **options)
    await until(gate.is_reached)
    stopping = asyncio.create_task(dispatcher.stop_polling())
    await still_waiting(stopping)
    gate.open()
    await asyncio.gather(polling, stopping)

    polling, replies = poll(dispatcher, bot, **options), set()
    while "c 3" not in replies:
        replies.add(await api.replies.get())
    await asyncio.gather(polling, dispatcher.stop_polling())
    assert replies == {"a 3", "b 3", "c 3"}
    gc.collect()  # aiogram drops the coroutine of the update that it was holding.


async def test_stopping_a_webhook_mid_task_still_sends_the_reply(
    make_pool, dispatcher, api, bot, gate
):
    install(dispatcher, pool := make_pool())
    setup_application(app := web.Application(), dispatcher, bot=bot)
    SimpleRequestHandler(dispatcher, bot).register(app, path="/")
    async with contextlib.AsyncExitStack() as server:
        url = await server.enter_async_context(serving(app))
        async with aiohttp.request("POST", url, json=api.update(text="returned")) as response:
            assert response.status == 200
        await until(gate.is_reached)
        stopping = asyncio.create_task(server.pop_all().aclose())
    assert await still_waiting(stopping)
    gate.open()
    await stopping
    assert api.replies.get_nowait() == "returned 3"
    assert pool.stats().state == "closed"


@pytest.mark.parametrize("manage", [True, False])
async def test_a_webhooks_session_stays_open_until_its_handlers_finish(make_pool, api, bot, manage):
    install(dispatcher := Dispatcher(), make_pool(), manage)

    @dispatcher.message()
    async def handle(message):
        await message.answer((await bot.download(message.photo[-1])).read().decode())

    # The order in aiogram's own examples, which closes the session before the dispatcher stops.
    SimpleRequestHandler(dispatcher, bot).register(app := web.Application(), path="/")
    setup_application(app, dispatcher, bot=bot)
    api.may_download.clear()
    async with contextlib.AsyncExitStack() as server:
        url = await server.enter_async_context(serving(app))
        async with aiohttp.request("POST", url, json=api.update(photo=api.photo(b"content"))):
            await api.download_began.wait()
        stopping = asyncio.create_task(server.pop_all().aclose())
    assert await still_waiting(stopping)
    api.may_download.set()
    await stopping
    assert api.replies.get_nowait() == "content"


async def test_a_task_of_the_application_is_waited_for_only_while_it_feeds_an_update(
    make_pool, dispatcher, api, bot, gate
):
    async def consume():
        await dispatcher.feed_raw_update(bot, api.update(text="sent"))
        await asyncio.Event().wait()

    install(dispatcher, make_pool(), drain_timeout=None)
    consumer = asyncio.create_task(consume())
    await until(gate.is_reached)
    stopping = asyncio.create_task(dispatcher.emit_shutdown())
    assert await still_waiting(stopping)
    gate.open()
    await stopping
    assert api.replies.get_nowait() == "sent 3"
    assert consumer.cancel()


async def test_a_hung_task_holds_up_the_stop_for_drain_timeout_only(
    make_pool, dispatcher, api, bot, gate, caplog
):
    install(dispatcher, pool := make_pool(size=2, kill_on_cancel=False), drain_timeout=0.05)
    polling = poll(dispatcher, bot)
    api.user_sends("sent")
    await until(gate.is_reached)
    background = asyncio.gather(pool.run(tasks.hold, gate), return_exceptions=True)
    await dispatcher.stop_polling()
    await asyncio.gather(polling, background)
    assert (pool.stats().state, pool.stats().cancelled) == ("closed", 2)
    assert "Gave up on 1 update" in caplog.text
    assert api.replies.empty()


async def test_hooks_can_use_the_pool_in_every_run_of_the_bot(make_pool):
    async def hook(pool):
        states.append(pool.stats().state)

    dispatcher, router, states = Dispatcher(), Router(), []
    dispatcher.startup.register(hook)
    install(dispatcher, pool := make_pool())
    dispatcher.include_router(router)
    router.shutdown.register(hook)
    for _ in range(2):
        await dispatcher.emit_startup(**dispatcher.workflow_data)
        await dispatcher.emit_shutdown(**dispatcher.workflow_data)
        states.append(pool.stats().state)
    assert states == ["running", "running", "closed"] * 2


async def test_an_unmanaged_pool_is_neither_started_nor_closed(make_pool):
    install(dispatcher := Dispatcher(), pool := make_pool(), manage=False)
    await dispatcher.emit_startup()
    assert pool.stats().state == "new"
    await dispatcher.emit_shutdown()
    assert await pool.run(tasks.add, 1, 2) == 3


async def test_workers_that_cannot_start_stop_the_bot_from_starting(make_pool, dispatcher, bot):
    install(dispatcher, make_pool(initializer=tasks.fail, max_restarts=0))
    with pytest.raises(WorkerCrashError, match="ValueError"):
        await poll(dispatcher, bot)


async def test_aiogram_calls_hooks_in_the_order_of_event_observer_handlers():
    """Undocumented. `_register_first` relies on it."""
    hooks, called = Dispatcher().startup, []
    hooks.register(lambda: called.append("earlier"))
    hooks.register(lambda: called.append("later"))
    hooks.handlers.reverse()
    await hooks.trigger()
    assert called == ["later", "earlier"]


@pytest.mark.parametrize("limit", [None, 1])
async def test_aiogram_handles_an_update_in_a_task_whose_coroutine_is_its_own(api, bot, limit):
    """Undocumented. `_task_of_aiogram` relies on it."""
    dispatcher, modules = Dispatcher(), asyncio.Queue()

    @dispatcher.message()
    async def handle(message):
        modules.put_nowait(asyncio.current_task().get_coro().cr_frame.f_globals["__name__"])

    polling = poll(dispatcher, bot, tasks_concurrency_limit=limit)
    api.user_sends("text")
    module = await modules.get()
    await asyncio.gather(polling, dispatcher.stop_polling())
    assert module.startswith("aiogram.")


async def test_bad_arguments_raise():
    with pytest.raises(TypeError, match="Dispatcher"):
        install(Router(), Pool())
    with pytest.raises(TypeError, match="Pool"):
        install(Dispatcher(), None)
    with pytest.raises(ValueError, match="drain_timeout"):
        install(Dispatcher(), Pool(), drain_timeout=-1)
    with pytest.raises(ValueError, match="another `pool`"):
        install(Dispatcher(pool="a database's"), Pool())


@pytest.mark.timeout(300)  # Importing aiogram alone takes seconds of CPU.
async def test_the_example_answers_a_photo_with_a_thumbnail_even_after_sigterm(api, start_python):
    env = {**os.environ, "BOT_TOKEN": TOKEN, "BOT_API_URL": api.url}
    process = start_python("examples/thumbnail_bot.py", env=env)
    api.user_sends(b"no picture")
    assert await api.replies.get() == "I cannot read that photo."

    Image.new("RGB", (640, 320), "red").save(photo := io.BytesIO(), "JPEG")
    api.download_began.clear()
    api.may_download.clear()
    api.user_sends(photo.getvalue())
    await api.download_began.wait()
    process.terminate()
    assert await asyncio.to_thread(any, ("Polling stopped" in line for line in process.stderr))
    api.may_download.set()
    assert await asyncio.to_thread(process.wait) == 0
    assert Image.open(io.BytesIO(api.replies.get_nowait())).size == (128, 64)
    assert "ERROR" not in process.stderr.read()
