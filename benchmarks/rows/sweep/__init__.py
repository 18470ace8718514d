"""Everything else that users call, on data that nothing was tuned to, beside the fastest peer."""

from . import filters, kinds, searches, stand_ins, updates

ROWS = [row for module in (searches, filters, updates, kinds, stand_ins) for row in module.ROWS]
