from .bounds import TimescaleBounds as TimescaleBounds
from .chain import Chain as Chain
from .compression import Compression as Compression
from .compression import compress as compress
from .projection import Projection as Projection
from .projection import project as project
