"""One semaphore object for all requests, in a dependency that FastAPI enters and leaves in two threads."""

import os

import shop
from fastapi import Depends, FastAPI

from redislock import Client

gpus = Client(os.environ["REDISLOCK_URL"]).semaphore("gpus", 2)
app = FastAPI()


def permit():
    with gpus:
        yield


app.post("/render", dependencies=[Depends(permit, scope="function")])(shop.work)
