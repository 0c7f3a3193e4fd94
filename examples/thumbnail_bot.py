"""A Telegram bot that answers each photo with a thumbnail.

    BOT_TOKEN=... python examples/thumbnail_bot.py

Set BOT_API_URL to use a Bot API server of your own.
"""

import io
import logging
import os

from aiogram import Bot, Dispatcher, F
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import PRODUCTION, TelegramAPIServer
from aiogram.types import BufferedInputFile, Message, PhotoSize
from PIL import Image

from glasspool import Pool, RejectedError, TaskTimeoutError, WorkerCrashError
from glasspool.aiogram import install

dispatcher = Dispatcher()
install(dispatcher, Pool(timeout=10, max_queue=32))


def thumbnail(data: bytes, size: int) -> bytes:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as picture:
        picture.thumbnail((size, size))
        picture.save(output := io.BytesIO(), "JPEG")
    return output.getvalue()


@dispatcher.message(F.photo[-1].as_("photo"))
async def on_photo(message: Message, photo: PhotoSize, bot: Bot, pool: Pool) -> None:
    await bot.download(photo, original := io.BytesIO())
    try:
        small = await pool.run(thumbnail, original.getvalue(), 128)
    except RejectedError:
        await message.reply("I am busy. Try again in a moment.")
    except (OSError, TaskTimeoutError, WorkerCrashError):
        await message.reply("I cannot read that photo.")
    else:
        await message.reply_photo(BufferedInputFile(small, "thumbnail.jpg"))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    url = os.environ.get("BOT_API_URL")
    session = AiohttpSession(api=TelegramAPIServer.from_base(url) if url else PRODUCTION)
    dispatcher.run_polling(Bot(os.environ["BOT_TOKEN"], session))
