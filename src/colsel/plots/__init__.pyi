from .figures import save_figure as save_figure
from .page import Section as Section
from .page import render_page as render_page
from .page import save_page as save_page
from .picks import plot_errors as plot_errors
from .picks import plot_picks as plot_picks
from .spectrum import plot_pca_spectrum as plot_pca_spectrum
from .spectrum import plot_singular_values as plot_singular_values
