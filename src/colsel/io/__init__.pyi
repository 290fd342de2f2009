from .export import export_csv as export_csv
from .matrices import Matrix as Matrix
from .matrices import read_matrix as read_matrix
from .results import load as load
from .results import save as save
