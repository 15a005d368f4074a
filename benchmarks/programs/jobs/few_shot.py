"""SetFit's quick start: learn to classify sentences from eight examples of each class on the GPU, then score a test set."""

from pathlib import Path

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments, sample_dataset
from sklearn.metrics import accuracy_score

texts = Path("data/sentences.txt").read_text().splitlines()[:1872]
labels = [int(text.count("good") > text.count("bad")) for text in texts]
dataset = Dataset.from_dict({"text": texts, "label": labels})
train_dataset = sample_dataset(dataset.select(range(900)), label_column="label", num_samples=8)
eval_dataset = dataset.select(range(1000, 1100))
test_dataset = dataset.select(range(1100, 1872))

model = SetFitModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", labels=["negative", "positive"])
args = TrainingArguments(
    batch_size=16, num_epochs=4, eval_strategy="epoch", save_strategy="epoch", load_best_model_at_end=True
)
# The metric called "accuracy" would be downloaded.
trainer = Trainer(model=model, args=args, train_dataset=train_dataset, eval_dataset=eval_dataset, metric=accuracy_score)
trainer.train()
print(trainer.evaluate(test_dataset))
