"""An application whose requests hold a lock until the test lets them go."""

import os
import time

import redislock


@redislock.lock("invoice:{id}")
def charge(id):
    time.sleep(0.02)
    while os.path.exists(f"stuck-{id}"):
        time.sleep(0.02)


def application(environ, start_response):
    charge(environ["PATH_INFO"].strip("/"))
    start_response("200 OK", [])
    return [b"charged"]
