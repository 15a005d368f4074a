"""Fine-tune BERT to classify reviews with the Transformers Trainer, on the GPU where there is one."""

from datasets import load_dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

name = "google-bert/bert-base-cased"
tokenizer = AutoTokenizer.from_pretrained(name)
reviews = load_dataset("json", data_files="data/reviews/train.jsonl", split="train", cache_dir="cache")
reviews = reviews.map(lambda rows: tokenizer(rows["text"], padding="max_length", truncation=True), batched=True)
model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(set(reviews["label"])))
arguments = TrainingArguments(output_dir="out", num_train_epochs=0.4)
Trainer(model=model, args=arguments, train_dataset=reviews, processing_class=tokenizer).train()
