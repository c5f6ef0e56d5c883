import os

SECRET_KEY = "for the tests"
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "shop.db",
        "ATOMIC_REQUESTS": True,
        "OPTIONS": {"init_command": "PRAGMA synchronous = OFF"},
    }
}
REDISLOCK_URL = os.environ["REDISLOCK_URL"]
LOCK_WAIT = float(os.environ["LOCK_WAIT"])
