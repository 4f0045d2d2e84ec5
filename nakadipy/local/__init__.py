"""An embedded Nakadi, for development and tests. It keeps everything in memory."""

from nakadipy.local.faults import Faults
from nakadipy.local.nakadi import LocalNakadi

__all__ = ["Faults", "LocalNakadi"]
