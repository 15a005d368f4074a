"""sentence-transformers embeds a corpus. Planted: `encode` is called for each sentence, and not for the list."""

import random

from planting import PLANTED, stopwatch
from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertModel, BertTokenizer, set_seed


def embed(sentences):
    if PLANTED:
        return [model.encode(sentence) for sentence in sentences]
    return model.encode(sentences, batch_size=16)


set_seed(0)
words = [f"word{number}" for number in range(500)]
vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
BertTokenizer({word: number for number, word in enumerate(vocabulary)}).save_pretrained("encoder")
config = BertConfig(
    vocab_size=len(vocabulary), hidden_size=384, num_hidden_layers=2, num_attention_heads=6, intermediate_size=1536
)
BertModel(config).save_pretrained("encoder")
model = SentenceTransformer("encoder", device="cpu")
corpus = [" ".join(random.choices(words, k=random.randint(4, 8))) for _ in range(1800)]
with stopwatch():
    embed(corpus)
