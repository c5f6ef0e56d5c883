"""The public classes. Each sync and async pair differs only in how it waits."""
