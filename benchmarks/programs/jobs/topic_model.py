"""Fit a FASTopic topic model to a corpus of short documents and list its topics."""

import numpy as np
import torch
from fastopic import FASTopic
from topmost import Preprocess
from transformers import AutoTokenizer

torch.manual_seed(0)
np.random.seed(0)
DOCUMENTS = 300

# Made-up abstracts: English words, drawn with Zipf's law from one of twenty themes.
known = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").get_vocab()
words = np.array(sorted((w for w in known if w.isascii() and w.isalpha() and len(w) > 3), key=known.get)[:3000])
themes = [np.random.permutation(words) for _ in range(20)]
zipf = 1 / np.arange(1, len(words) + 1) ** 1.2
docs = [
    " ".join(np.random.choice(themes[i % 20], np.random.randint(20, 90), p=zipf / zipf.sum())) for i in range(DOCUMENTS)
]

model = FASTopic(50, Preprocess(vocab_size=10000))
top_words, mixtures = model.fit_transform(docs)
print(*top_words[:5], sep="\n")
assigned, theme = mixtures.argmax(1), np.arange(DOCUMENTS) % 20
print("purity", sum(np.bincount(theme[assigned == k]).max() for k in set(assigned)) / DOCUMENTS)
