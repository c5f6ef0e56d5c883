"""Sockets and sleeping, for threads and asyncio, and the adapter to redis-py. It decides nothing."""
