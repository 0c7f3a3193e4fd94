"""Reads an `imap` or a `stream` to its end."""


async def read(opening, into=None):
    """Pass `into` to see what had arrived before an error."""
    into = [] if into is None else into
    async with opening as items:
        async for item in items:
            into.append(item)
    return into
