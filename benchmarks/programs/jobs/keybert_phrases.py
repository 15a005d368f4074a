"""Extract key phrases from abstract-sized passages of Python's reference manual with KeyBERT."""

import json
from pydoc_data.topics import topics

from keybert import KeyBERT

words = " ".join(topics.values()).split()
passages = [" ".join(words[start : start + 150]) for start in range(0, 150 * 75, 150)]

extractor = KeyBERT()
phrases = extractor.extract_keywords(passages, keyphrase_ngram_range=(1, 2))
with open("phrases.json", "w") as file:
    json.dump(phrases, file)
print(phrases[0], phrases[-1], "mean score", sum(s for each in phrases for _, s in each) / (5 * len(phrases)))
