"""OpenCLIP's own training command, with its defaults, on a table of photographs and captions."""

import itertools
import sys
from pathlib import Path

from open_clip_train.main import main

photos = itertools.cycle(sorted(Path("data/photos/train").glob("*/*.jpg")))
captions = Path("data/sentences.txt").read_text().splitlines()[:2048]
Path("pairs.csv").write_text("filepath\ttitle\n" + "".join(f"{next(photos)}\t{text}\n" for text in captions))
main(["--train-data", "pairs.csv", "--epochs", "1", *sys.argv[1:]])
