import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from colsel import InputError, gallery, io
from colsel.markov import Chain

anndata = pytest.importorskip("anndata")
CELLS = gallery.branching_cells(600, 3, drift=3)


@pytest.fixture
def adata():
    # AnnData cannot write the Arrow strings that pandas would choose.
    cells = pd.DataFrame(index=pd.Index([f"cell{i}" for i in range(600)], object))
    genes = pd.DataFrame(index=pd.Index(["gene"], object))
    matrix = sparse.csr_matrix(CELLS.chain.transition_matrix, dtype=np.float32)
    return anndata.AnnData(
        obs=cells, var=genes, obsp={"T_fwd": matrix, "T_bwd": matrix[::-1, ::-1]}
    )


def test_the_chain_is_cellranks_transition_matrix(adata, tmp_path):
    adata.write_h5ad(tmp_path / "cells.h5ad")
    for chain in (Chain.from_anndata(adata), io.read_chain(tmp_path / "cells.h5ad")):
        assert_array_equal(chain.labels, adata.obs_names)
        assert_allclose(chain.stationary, CELLS.chain.stationary, rtol=1e-4)
    other = io.read_chain(tmp_path / "cells.h5ad", variable="T_bwd")
    assert_allclose(other.stationary, CELLS.chain.stationary[::-1], rtol=1e-4)


def test_a_missing_matrix_is_named(adata, tmp_path):
    with pytest.raises(InputError, match=r"no transition matrix obsp\['T'\].*T_fwd"):
        Chain.from_anndata(adata, "T")
    with pytest.raises(InputError, match="needs an AnnData"):
        Chain.from_anndata(np.eye(2))
    del adata.obsp["T_fwd"]
    adata.write_h5ad(tmp_path / "cells.h5ad")
    with pytest.raises(InputError, match="write_to_adata"):
        io.read_chain(tmp_path / "cells.h5ad")
    (tmp_path / "bad.h5ad").write_text("1 2 3")
    with pytest.raises(InputError, match="cannot be read as an AnnData file"):
        io.read_chain(tmp_path / "bad.h5ad")
