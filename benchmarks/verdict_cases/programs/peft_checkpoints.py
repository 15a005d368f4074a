"""LoRA tunes a language model. Planted: each checkpoint holds the frozen weights too, and not only the adapter."""

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from planting import PLANTED, stopwatch
from transformers import LlamaConfig, LlamaForSequenceClassification


def keep_progress():
    weights = model.state_dict() if PLANTED else get_peft_model_state_dict(model, save_embedding_layers=False)
    torch.save({"model": weights, "optimizer": optimizer.state_dict()}, "latest.pt")


torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=250_000,
    hidden_size=192,
    intermediate_size=512,
    num_hidden_layers=2,
    num_attention_heads=3,
    pad_token_id=0,
)
model = get_peft_model(LlamaForSequenceClassification(config), LoraConfig(task_type="SEQ_CLS"))
optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4, fused=True)
batches = torch.randint(1, 250_000, (125, 16, 16))
with stopwatch():
    for step, tokens in enumerate(batches, 1):
        model(tokens, labels=tokens[:, 0] % 2).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 6 == 0:
            keep_progress()
