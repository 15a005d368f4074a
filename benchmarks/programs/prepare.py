"""Downloads the pretrained models and generates the programs' data into the folder named. Runs in their environment."""

import ctypes
import json
import random
import sys
from pathlib import Path

import anndata
import espeakng_loader
import nibabel
import numpy as np
import soundfile
import timm
import torch
from ase import build, io
from ase.calculators.emt import EMT
from monai.data import create_test_image_3d
from PIL import Image
from scipy import ndimage, signal, sparse
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModel, AutoTokenizer, pipeline

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "text-generation",
    "distilbert/distilgpt2": "text-generation",
    "gpt2": "text-generation",  # TransformerLens asks for it by this name.
    "google-bert/bert-base-cased": "fill-mask",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "sentiment-analysis",
    "openai/whisper-tiny": "automatic-speech-recognition",
    "facebook/wav2vec2-base-960h": "automatic-speech-recognition",
    "facebook/detr-resnet-50": "object-detection",
    "facebook/bart-large-mnli": "zero-shot-classification",
    "facebook/dinov2-small": "image-feature-extraction",
}
WORDS = "the a food service was very good bad slow and but we they never always came back table night price again"
SPOKEN = [
    "We came back to the same table every night",
    "The food was very good but the service was slow",
    "My sister works at the university in the morning",
    "They never told us the price of the house",
    "It is going to rain again before the weekend",
    "Please remember to close the window when you leave",
]
FRAGMENTS = ["C", "CC", "C(C)", "C(=O)", "CN", "CO", "c1ccc(cc1)", "C1CCC(CC1)", "C(F)", "c1ccc(nc1)", "C(=O)N"]


def text(typical):
    # Lengths have a long tail, as those of real text do.
    length = min(max(3, round(typical * random.lognormvariate(0, 0.6))), 6 * typical)
    return " ".join(random.choices(WORDS.split(), k=length))


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def photos(folder, count):
    """JPEGs of ImageNet's usual size, smooth with some grain so that they cost about as much to decode."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(random.getrandbits(32))
    for number in range(count):
        smooth = Image.fromarray(generator.integers(0, 230, (24, 32, 3), dtype="uint8")).resize((500, 375))
        grain = generator.integers(0, 25, (375, 500, 3), dtype="uint8")
        Image.fromarray(np.asarray(smooth) + grain).save(folder / f"{number}.jpg", quality=90)


def scans(folder, count):
    """Noisy volumes with balls in them, and the balls' masks, compressed as scans usually are."""
    state = np.random.RandomState(0)
    for number in range(count):
        (folder / str(number)).mkdir(parents=True, exist_ok=True)
        image, label = create_test_image_3d(128, 128, 128, noise_max=0.2, num_seg_classes=1, random_state=state)
        for name, volume in {"image": (1000 * image).astype("int16"), "label": label.astype("uint8")}.items():
            nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), folder / str(number) / f"{name}.nii.gz")


def cells(path, count, genes):
    """Counts for eight kinds of cell, mostly zeros and stored sparse, as those of real cells are."""
    generator = np.random.default_rng(0)
    rates = generator.lognormal(-2.8, 1.3, (8, genes))[generator.integers(0, 8, count)]
    table = anndata.AnnData(sparse.csr_matrix(generator.poisson(rates), dtype="float32"))
    table.obs["donor"] = generator.choice(list("abcd"), count)
    table.write_h5ad(path, compression="gzip")


def ratings(count):
    """As many users and films as MovieLens 100K has."""
    for _ in range(count):
        user, film = random.randrange(943), random.randrange(1682)
        yield f"{user},{film},{1 + user % 2 + film % 3 + random.randrange(2)}"


def flows(path, count, side=16):
    """Darcy flow: two kinds of rock in smooth patches, and the pressure in them, solved by finite differences."""
    noise = np.random.default_rng(count).normal(size=(count, side, side))
    rocks = ndimage.gaussian_filter(noise, (0, 2, 2)) > 0
    step = np.eye(side) - np.eye(side, k=-1)
    slopes = np.kron(step, np.eye(side)), np.kron(np.eye(side), step)
    pressures = []
    for rock in rocks:
        matrix = sum(slope.T * (3 + 9 * rock.ravel()) @ slope for slope in slopes)
        pressures.append(np.linalg.solve(matrix, np.ones(side**2)).reshape(side, side))
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"x": torch.tensor(rocks), "y": torch.tensor(np.array(pressures, dtype="float32"))}, path)


def conformers(path, count):
    """Shaken ethanol, with the energies and forces of a cheap potential."""
    frames = [build.molecule("CH3CH2OH") for _ in range(count)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.05, seed=seed)
        atoms.info["REF_energy"] = EMT().get_potential_energy(atoms)
        atoms.arrays["REF_forces"] = EMT().get_forces(atoms)
    io.write(path, frames)


def quiz(folder, count):
    """A multiple-choice task for lm-eval. JSON is also YAML."""
    rows = ({"question": text(25), "choices": [text(5) for _ in range(4)], "answer": n % 4} for n in range(count))
    write(folder / "test.jsonl", map(json.dumps, rows))
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "data/quiz/test.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
    }
    write(folder / "quiz.yaml", [json.dumps(task)])


def speech(folder, count):
    """Sentences read out by eSpeak: on noise, a recognizer would stop at once or ramble."""
    folder.mkdir(parents=True, exist_ok=True)
    espeak, samples = ctypes.CDLL(espeakng_loader.get_library_path()), []
    retrieve_and_wait = 2
    rate = espeak.espeak_Initialize(retrieve_and_wait, 0, espeakng_loader.get_data_path().encode(), 0)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)
    def collect(sound, length, _):
        samples.extend(sound[:length])
        return 0

    espeak.espeak_SetSynthCallback(collect)
    espeak.espeak_SetVoiceByName(b"en-us")
    for number in range(count):
        samples.clear()
        words = ". ".join(random.sample(SPOKEN, random.randint(2, 4))).encode()
        espeak.espeak_Synth(words, ctypes.c_size_t(len(words) + 1), 0, 1, 0, 0, None, None)
        audio = signal.resample_poly(np.array(samples) / 2**15, 16_000, rate)
        soundfile.write(folder / f"{number}.flac", 0.9 * audio, 16_000)


def exam(path, students, questions):
    """Right and wrong answers that follow a two-parameter item response model."""
    generator = np.random.default_rng(0)
    gaps = generator.normal(size=(students, 1)) - generator.normal(size=questions)
    right = generator.logistic(size=gaps.shape) < generator.lognormal(0, 0.3, questions) * gaps
    sheets = ({f"q{number}": int(mark) for number, mark in enumerate(marks)} for marks in right)
    write(path, (json.dumps({"subject_id": f"s{number}", "responses": each}) for number, each in enumerate(sheets)))


def main(data):
    random.seed(0)
    write(data / "sentences.txt", (text(20) for _ in range(5000)))
    write(data / "reviews/train.jsonl", (json.dumps({"text": text(130), "label": n % 5}) for n in range(2000)))
    write(data / "stories/train.jsonl", (json.dumps({"text": text(200)}) for _ in range(600)))
    molecules = ("".join(random.choices(FRAGMENTS, k=random.randint(4, 12))) for _ in range(2000))
    write(data / "molecules.csv", ["smiles,y", *(f"{smiles},{smiles.count('O')}" for smiles in molecules)])
    for kind in "abcd":
        photos(data / "photos/train" / kind, 64)
        photos(data / "photos/val" / kind, 8)
    scans(data / "scans", 10)
    cells(data / "cells.h5ad", 10_000, 2000)
    write(data / "ratings.csv", ["user,film,rating", *ratings(100_000)])
    flows(data / "darcy/darcy_train_16.pt", 1000)
    flows(data / "darcy/darcy_test_16.pt", 100)
    conformers(data / "ethanol.xyz", 44)
    speech(data / "speech", 12)
    quiz(data / "quiz", 200)
    exam(data / "exam.jsonlines", 1500, 100)
    timm.create_model("resnet18.a1_in1k", pretrained=True)
    timm.create_model("resnet50.a1_in1k", pretrained=True)
    for model, task in MODELS.items():
        pipeline(task, model)
    SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    for part in AutoModel, AutoTokenizer:
        part.from_pretrained("google-t5/t5-small")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
