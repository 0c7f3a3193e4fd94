"""The few callbacks that a pool needs of an event loop, for asyncio and for trio."""
