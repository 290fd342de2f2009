from .matrices import gaussian_cloud as gaussian_cloud
from .matrices import hilbert as hilbert
from .matrices import kahan as kahan
from .matrices import smiley as smiley
from .matrices import spiral as spiral
from .matrices import with_eigenvalues as with_eigenvalues
from .matrices import with_singular_values as with_singular_values
