"""The command line. Only this layer prints or exits."""

import gc

from hermes_units.system.imports import load_click

gc.set_threshold(100_000)  # Imports make no garbage, and looking for it would slow them by a tenth.
load_click()
