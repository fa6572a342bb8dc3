"""Plotting functions, which take DataFrames and do not depend on the analysis packages."""

import logging

# matplotlib logs these on its first import, or without a writable home directory, but still runs.
MATPLOTLIB_CACHE_MESSAGES = (
    "Matplotlib is building the font cache",
    "Matplotlib created a temporary cache directory",
    "mkdir -p failed for path",
    "%s is not a writable directory",
)


def _accept_record(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(MATPLOTLIB_CACHE_MESSAGES)


# On import, so that the filters precede matplotlib's import in worker processes too.
logging.getLogger("matplotlib").addFilter(_accept_record)
logging.getLogger("matplotlib.font_manager").addFilter(_accept_record)
