"""Find the stretches of speech in a set of recordings with Silero VAD."""

import json
from pathlib import Path

import numpy as np
import soundfile
import torch
from silero_vad import get_speech_timestamps, load_silero_vad

clips = [soundfile.read(file, dtype="float32")[0] for file in sorted(Path("data/speech").glob("*.flac"))]
pause = np.zeros(16000, dtype="float32")
random = np.random.default_rng(0)
recordings = [
    torch.from_numpy(np.concatenate([part for i in random.permutation(12)[:8] for part in (clips[i], pause)]))
    for _ in range(12)
]

model = load_silero_vad()
found = [get_speech_timestamps(audio, model, return_seconds=True) for audio in recordings]

Path("speech.json").write_text(json.dumps(found))
spans = [span["end"] - span["start"] for spans in found for span in spans]
print(f"{len(spans)} segments, {sum(spans):.1f} s of speech in {sum(map(len, recordings)) / 16000:.0f} s")
