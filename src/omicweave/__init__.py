"""Multi-omics biomarker discovery and disease prediction for cohorts with missing layers.

The names in `__init__.pyi` are the public Python API. Each is imported on first use.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
