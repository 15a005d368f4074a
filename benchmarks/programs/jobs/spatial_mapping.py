"""Maps single cells onto the spots of a spatial slide with Tangram, then projects every gene."""

import anndata
import numpy as np
import pandas as pd
import tangram as tg
from scipy.sparse import csr_matrix

CELLS, SPOTS, GENES, MARKERS, TYPES = 2000, 324, 2000, 250, 12
rng = np.random.default_rng(0)
profiles = rng.gamma(0.4, 1.5, (TYPES, GENES))
names = [f"gene{i}" for i in range(GENES)]


def counts(means):
    return anndata.AnnData(csr_matrix(rng.poisson(means).astype("float32")), var=pd.DataFrame(index=names))


cells = counts(profiles[rng.integers(TYPES, size=CELLS)])
slide = counts(4 * rng.dirichlet(np.full(TYPES, 0.3), SPOTS) @ profiles)

tg.pp_adatas(cells, slide, genes=names[:MARKERS])
mapping = tg.map_cells_to_space(cells, slide, random_state=1)
projected = tg.project_genes(mapping, cells)
print("mean training score", mapping.uns["train_genes_df"].train_score.mean(), projected.shape)
