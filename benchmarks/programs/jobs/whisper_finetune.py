"""Fine-tunes Whisper on transcribed utterances on the GPU, with the Seq2SeqTrainer of Transformers."""

from pathlib import Path

import soundfile
from datasets import Dataset
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperForConditionalGeneration, WhisperProcessor

# The folder is listed several times over, in place of a larger one.
files = sorted(map(str, Path("data/speech").glob("*.flac"))) * 20
sentences = Path("data/sentences.txt").read_text().splitlines()[: len(files)]
processor = WhisperProcessor.from_pretrained("openai/whisper-tiny", language="English", task="transcribe")
model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def prepare(row):
    sound, rate = soundfile.read(row["file"])
    features = processor.feature_extractor(sound, sampling_rate=rate).input_features[0]
    return {"input_features": features, "labels": processor.tokenizer(row["sentence"]).input_ids}


def collate(rows):
    sounds = [{"input_features": row["input_features"]} for row in rows]
    batch = processor.feature_extractor.pad(sounds, return_tensors="pt")
    texts = processor.tokenizer.pad([{"input_ids": row["labels"]} for row in rows], return_tensors="pt")
    # The model puts the first token back.
    batch["labels"] = texts.input_ids.masked_fill(texts.attention_mask == 0, -100)[:, 1:]
    return batch


utterances = Dataset.from_dict({"file": files, "sentence": sentences}).map(prepare, remove_columns=["file", "sentence"])
arguments = Seq2SeqTrainingArguments(output_dir="out")
Seq2SeqTrainer(model=model, args=arguments, train_dataset=utterances, data_collator=collate).train()
