"""Fits anomalib's PaDiM on a folder of normal photos, then tests it on normal and abnormal ones."""

from anomalib.data import Folder
from anomalib.engine import Engine
from anomalib.models import Padim
from lightning import seed_everything

seed_everything(0)
datamodule = Folder(
    name="photos",
    root="data/photos",
    normal_dir="train/a",
    abnormal_dir="val/b",
    normal_test_dir="val/a",
)
model = Padim()
engine = Engine()
engine.fit(model=model, datamodule=datamodule)
print(engine.test(model=model, datamodule=datamodule))
