from .kernel_pca import KernelPCA as KernelPCA
from .nystroem import Nystroem as Nystroem
from .ridge import KernelRidge as KernelRidge
from .ridge import KernelRidgeClassifier as KernelRidgeClassifier
from .selectors import ColumnSelector as ColumnSelector
from .selectors import SampleSelector as SampleSelector
from .sensors import SensorPlacement as SensorPlacement
from .spectral import SpectralClustering as SpectralClustering
