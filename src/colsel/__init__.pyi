from ._base.errors import InputError as InputError
from ._base.errors import NumericalError as NumericalError
from ._base.errors import SizeError as SizeError
from ._base.estimate import Estimate as Estimate
from .decompositions.nystrom import Nystrom as Nystrom
from .decompositions.nystrom import nystrom as nystrom
from .operators.kernel import Kernel as Kernel
