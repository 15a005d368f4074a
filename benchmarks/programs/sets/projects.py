"""Libraries for radio links, solids, vision science, lensing, portfolios, exams, tables, speech and preferences."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant, before


# Sionna. Each code word is decoded by itself, and the messages of a few fit in the cache.
def in_pieces(size):
    return {
        "decoder(demapper(received, noise))": (
            f"torch.cat([decoder(piece) for piece in demapper(received, noise).split({size})])"
        )
    }


COMPILED_CHECKS = before("def link", "decoder._cn_update = torch.compile(decoder._cn_update)")
# Each run compiles anew.
COLD_CACHE = {"TORCHINDUCTOR_CACHE_DIR": "out/inductor"}

# torch-fem. The stiffness matrix is symmetric and positive definite, and the mesh's numbering keeps it in a band.
BANDED = before(
    "moved, forces",
    """import numpy as np, scipy.linalg, scipy.sparse, torchfem.sparse
def banded(matrix, loads):
    lower = scipy.sparse.tril(matrix, format="coo")
    band = np.zeros(((lower.row - lower.col).max() + 1, len(loads)), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    return scipy.linalg.solveh_banded(band, loads, lower=True, overwrite_ab=True, check_finite=False)
torchfem.sparse.scipy_spsolve = banded""",
)

# plenoptic. Doubling the phase of z needs no angles: it is z * z / |z|.
NO_ANGLES = before(
    "model = ",
    """from plenoptic.process import signal
signal.modulate_phase = lambda z, _: z * z * (z.real**2 + z.imag**2 + 1e-30).rsqrt()""",
)
PLAIN_MAGNITUDES = before(
    "metamer = ",
    """usual = torch.Tensor.abs
torch.Tensor.abs = lambda z: (z.real**2 + z.imag**2 + 1e-30).sqrt() if z.is_complex() else usual(z)""",
)

# caustics. The images are written in place, in place of being kept and joined.
IN_PLACE = {
    "images = torch.cat([torch.vmap(simulator)(batch) for batch in draws.split(20)])": """\
images = torch.empty(len(draws), 100, 100)
for batch, place in zip(draws.split(20), images.split(20)):
    place.copy_(torch.vmap(simulator)(batch))"""
}
IN_PLACE_100 = {old: new.replace("split(20)", "split(100)") for old, new in IN_PLACE.items()}
COMPILED_LENS = before("draws = ", "simulate = torch.compile(torch.vmap(simulator))") | {
    "torch.vmap(simulator)(batch)": "simulate(batch)"
}

# cvxpylayers. The same risk as a quadratic form needs no extra variables and constraints.
QUADRATIC = {"cp.sum_squares(risk @ weights)": "cp.quad_form(weights, risk.T @ risk)"}


def solved_by(method):
    return {"variables=[weights]": f'variables=[weights], solver_args={{"solver": "{method}"}}'}


# py-irt. The model is the library's own, with another way to pick each answer's parameters.
UNCHECKED = before("trainer = ", "pyro.enable_validation(False)")


def logits(formula):
    return before(
        "trainer.train",
        f"""import inspect, textwrap
from py_irt.models import two_param_logistic as module
source = textwrap.dedent(inspect.getsource(module.TwoParamLog.model_vague))
exec(source.replace("slope[items] * (ability[subjects] - diff[items])", "{formula}"), vars(module))
module.TwoParamLog.model_vague = module.model_vague""",
    )


SELECTED = logits("slope.index_select(0, items) * (ability.index_select(0, subjects) - diff.index_select(0, items))")
# Every student answers every question, in the same order.
WHOLE_TABLE = logits("(slope * (ability[:, None] - diff)).flatten()")

# pytorch-widedeep. Its data set also takes a list of rows, and then returns a whole batch.
NO_WORKERS = {"metrics=[Accuracy]": "metrics=[Accuracy], num_workers=0"}
LARGER = {"batch_size=256": "batch_size=1024"}
WHOLE_BATCHES = before(
    "trainer.fit",
    """from torch.utils.data import BatchSampler, DataLoader
trainer._set_dataloader = lambda _, rows, size, __: DataLoader(rows, None, sampler=BatchSampler(range(len(rows)), size, False))""",
)
LEAN_STEPS = before("trainer = ", "import torch\nadam = torch.optim.Adam(model.cuda().parameters(), fused=True)") | {
    'objective="binary"': 'objective="binary", optimizers=adam, verbose=0'
}

# Whisper. By default, each spectrogram comes out of the data set as lists of Python numbers.
ARRAYS = before("arguments = ", 'utterances = utterances.with_format("numpy")')
# Without a name for the result, the processor is pickled to make one.
NAMED = {'remove_columns=["file", "sentence"]': 'remove_columns=["file", "sentence"], new_fingerprint="features"'}
WORKERS = "dataloader_num_workers=2, dataloader_persistent_workers=True"
IN_A_LIST = {
    'Dataset.from_dict({"file": files, "sentence": sentences}).map(prepare, remove_columns=["file", "sentence"])': (
        '[prepare({"file": file, "sentence": sentence}) for file, sentence in zip(files, sentences)]'
    )
}


def configured(settings):
    return {'output_dir="out"': f'output_dir="out", {settings}'}


PROGRAMS = [
    Program(
        "sionna",
        "python coded_link.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "pieces-32": Variant(edits=in_pieces(32)),
            "pieces-32-keep-memory": Variant(edits=in_pieces(32), environment=KEEP_MEMORY),
            "compiled-checks": Variant(edits=COMPILED_CHECKS, environment=COLD_CACHE),
        },
        imports=DYNAMO,
    ),
    Program(
        "torch-fem",
        "python plastic_bar.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "cg": Variant(edits={"increments=": 'method="cg", increments='}, rules=("host_code",)),
            "cg-jacobi": Variant(
                edits={"increments=": 'method="cg", preconditioner="jacobi", increments='}, rules=("host_code",)
            ),
            "banded": Variant(edits=BANDED),
            "banded-one-thread-keep-memory": Variant(edits=BANDED, environment=ONE_THREAD | KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "plenoptic",
        "python texture_metamer.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "one-thread": Variant(environment=ONE_THREAD),
            "no-angles": Variant(edits=NO_ANGLES),
            "no-angles-plain-magnitudes-keep-memory": Variant(
                edits=NO_ANGLES | PLAIN_MAGNITUDES, environment=KEEP_MEMORY
            ),
        },
        imports=f"{DYNAMO}, plenoptic.models.portilla_simoncelli",
    ),
    Program(
        "caustics",
        "python lens_images.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "batch-100": Variant(edits={"split(20)": "split(100)"}),
            "in-place": Variant(edits=IN_PLACE),
            "batch-100-in-place-keep-memory": Variant(edits=IN_PLACE_100, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "cvxpylayers",
        "python portfolio_layer.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "interior-point": Variant(edits=solved_by("ipm")),
            "quadratic-form": Variant(edits=QUADRATIC),
            "quadratic-form-one-thread": Variant(edits=QUADRATIC, environment=ONE_THREAD),
        },
        imports=DYNAMO,
    ),
    Program(
        "py-irt",
        "python exam_items.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "unchecked": Variant(edits=UNCHECKED, rules=("argument_checks",)),
            "index-select": Variant(edits=SELECTED),
            "whole-table-unchecked": Variant(edits=WHOLE_TABLE | UNCHECKED),
        },
        imports=DYNAMO,
    ),
    Program(
        "widedeep",
        "python wide_and_deep.py",
        {
            "persistent-workers": Variant(edits={"batch_size=256": "batch_size=256, persistent_workers=True"}),
            "no-workers": Variant(edits=NO_WORKERS, rules=("too_many_workers",)),
            "batch-1024": Variant(edits=LARGER, rules=("small_batch",)),
            "batch-1024-no-workers": Variant(edits=LARGER | NO_WORKERS, rules=("small_batch+too_many_workers",)),
            "fused-no-bar": Variant(edits=LEAN_STEPS),
            "whole-batches": Variant(edits=WHOLE_BATCHES, rules=("too_many_workers",)),
            "whole-batches-fused-no-bar": Variant(edits=WHOLE_BATCHES | LEAN_STEPS),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "whisper-finetune",
        "python whisper_finetune.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "workers": Variant(edits=configured(WORKERS)),
            "arrays": Variant(edits=ARRAYS, rules=("loader_starvation",)),
            "arrays-named": Variant(edits=ARRAYS | NAMED),
            "in-a-list-keep-memory": Variant(edits=IN_A_LIST, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "dpo",
        "python preference_tuning.py",
        {
            "no-recompute": Variant(edits=configured("gradient_checkpointing=False"), rules=("recomputation",)),
            "reference-once": Variant(edits=configured("precompute_ref_log_probs=True")),
            # The run cannot be resumed from what this saves.
            "save-weights-only": Variant(edits=configured("save_only_model=True")),
            "no-recompute-reference-once": Variant(
                edits=configured("gradient_checkpointing=False, precompute_ref_log_probs=True")
            ),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
