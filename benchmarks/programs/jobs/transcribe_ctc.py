"""Transcribes a list of utterances with wav2vec 2.0 and greedy CTC decoding on the GPU."""

import random
from pathlib import Path

import soundfile
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

random.seed(0)
clips = sorted(Path("data/speech").glob("*.flac"))
utterances = [(random.choice(clips), random.randrange(40000, 170000)) for _ in range(1600)]

processor = Wav2Vec2Processor.from_pretrained("facebook/wav2vec2-base-960h")
model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").to("cuda")

texts = []
for path, frames in utterances:
    audio = soundfile.read(path, frames=frames, dtype="float32")[0]
    inputs = processor(audio, sampling_rate=16000, return_tensors="pt", padding="longest")
    with torch.no_grad():
        logits = model(inputs.input_values.to("cuda")).logits
    texts += processor.batch_decode(logits.argmax(dim=-1))
Path("transcripts.txt").write_text("\n".join(texts))
print(len(texts), "transcripts")
