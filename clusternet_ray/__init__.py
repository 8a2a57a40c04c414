"""Classify single-molecule localization microscopy data. See docs/python.md.

The names in `__init__.pyi` load on first use, since torch, Ray and MLflow take seconds to import.
"""

import warnings

import lazy_loader

# PyTorch Geometric causes this as it is imported. We script nothing, and users can do nothing about it.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
