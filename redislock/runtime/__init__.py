"""Operations, wake-ups, timers and the clock. This layer knows neither Redis nor locks."""
