"""The command line. Only this layer prints or exits."""

from gc import set_threshold

# A command's imports make little garbage, and looking for it as often as usual takes a tenth of their time.
set_threshold(50_000)
