from .cross import tt_cross as tt_cross
from .train import TensorTrain as TensorTrain
