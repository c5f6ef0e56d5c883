"""The web side of the Celery recipe."""

import tasks
from fastapi import FastAPI

app = FastAPI()
app.post("/export/{account}")(tasks.start_export)
