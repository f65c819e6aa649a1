"""The logger through which every part speaks to the user. Commands show its notes; libraries see its warnings."""

import logging

log = logging.getLogger("seqexp")
