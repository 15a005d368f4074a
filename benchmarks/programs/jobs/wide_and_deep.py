"""Trains pytorch-widedeep's Wide and Deep model on its bundled census table on the GPU, as its quick start does."""

from pytorch_widedeep import Trainer
from pytorch_widedeep.datasets import load_adult
from pytorch_widedeep.metrics import Accuracy
from pytorch_widedeep.models import TabMlp, Wide, WideDeep
from pytorch_widedeep.preprocessing import TabPreprocessor, WidePreprocessor
from sklearn.model_selection import train_test_split

people = load_adult(as_frame=True)
people["rich"] = people.pop("income").str.contains(">50K").astype(int)
training, testing = train_test_split(people, test_size=0.2, stratify=people["rich"], random_state=0)
plain = ["education", "relationship", "workclass", "occupation", "native-country", "gender"]
embedded = [*plain, "marital-status", "race", "capital-gain", "capital-loss"]
numbers = ["age", "hours-per-week"]

crossing = WidePreprocessor(plain, crossed_cols=[("education", "occupation"), ("native-country", "occupation")])
coding = TabPreprocessor(cat_embed_cols=embedded, continuous_cols=numbers)
wide_rows, deep_rows = crossing.fit_transform(training), coding.fit_transform(training)
deep = TabMlp(column_idx=coding.column_idx, cat_embed_input=coding.cat_embed_input, continuous_cols=numbers)
model = WideDeep(wide=Wide(int(wide_rows.max())), deeptabular=deep)

trainer = Trainer(model, objective="binary", metrics=[Accuracy])
trainer.fit(X_wide=wide_rows, X_tab=deep_rows, target=training["rich"].values, n_epochs=18, batch_size=256)
guesses = trainer.predict(X_wide=crossing.transform(testing), X_tab=coding.transform(testing))
print((guesses == testing["rich"]).mean())
