"""For the processes that the tests start. Collecting garbage takes a seventh of the time of their imports."""

import gc

gc.set_threshold(100_000)
