"""For the processes that the tests start. Collecting garbage would take a fifth of their time to import and to end."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
