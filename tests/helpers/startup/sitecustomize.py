"""Python runs this as a test's process starts, which saves a quarter of a short process's time.

That time goes to the garbage collector, which walks through all imported modules again and again,
and several times more at the exit. The short soaks, the demo and the checks of the installed
package run without this file.
"""

import atexit
import gc

gc.set_threshold(20_000)
atexit.register(gc.freeze)
