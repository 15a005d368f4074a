"""Attributes DistilGPT2's continuation of a prompt to its input tokens with Inseq's integrated gradients."""

import inseq

with open("data/sentences.txt") as lines:
    prompts = [" ".join(line.split()[:10]) for line in lines][:2]
model = inseq.load_model("distilbert/distilgpt2", "integrated_gradients")
result = model.attribute(prompts, generation_args={"max_new_tokens": 5})
for sequence in result.aggregate().sequence_attributions:
    print([token.token for token in sequence.target])
    print(sequence.target_attributions.T)
