import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from colsel import InputError, gallery, io
from colsel.markov import Chain, lump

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


def test_sets_and_fates_are_written_under_cellranks_names(adata, tmp_path):
    model = lump(Chain.from_anndata(adata), 3)
    turned = anndata.AnnData(obs=adata.obs.iloc[::-1].copy(), var=adata.var)
    model.to_anndata(turned)
    assert_array_equal(turned.obs["macrostates_fwd"][::-1], model.labels[model.assignments])
    model.to_anndata(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    found = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert_array_equal(found.obsm["macrostates_fwd_memberships"], model.committors)
    terminal = found.obs["term_states_fwd"]
    assert terminal.value_counts().tolist() == [30, 30, 30]
    cores = [found.obs_names[terminal == name] for name in terminal.cat.categories]
    assert_allclose(found.obsm["lineages_fwd"], model.full.committors(cores))

    model.to_anndata(adata, terminal=model.labels[:2])
    assert_allclose(adata.obsm["lineages_fwd"].sum(axis=1), 1)
    assert adata.obsm["lineages_fwd"].shape == (600, 2)
    adata.obs_names = adata.obs_names + "x"
    with pytest.raises(InputError, match="no cell of adata"):
        model.to_anndata(adata)
