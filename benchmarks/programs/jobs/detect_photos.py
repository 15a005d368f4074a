"""Finds the objects in a folder of photos with DETR, through the transformers pipeline."""

import json
from pathlib import Path

from transformers import pipeline

paths = [str(path) for path in sorted(Path("data/photos/val").glob("*/*.jpg"))[:6]]
detector = pipeline("object-detection", model="facebook/detr-resnet-50")
found = detector(paths)
Path("objects.json").write_text(json.dumps(dict(zip(paths, found, strict=True))))
print([[(each["label"], round(each["score"], 3)) for each in photo] for photo in found])
