"""TransformerLens's activation-patching demo on the GPU: which of GPT-2's heads find a sentence's indirect object?"""

import torch
from transformer_lens import HookedTransformer, patching

torch.set_grad_enabled(False)
model = HookedTransformer.from_pretrained("gpt2-small")
stories = [
    ("When John and Mary went to the shops,{} gave the bag to", " Mary", " John"),
    ("When Tom and James went to the park,{} gave the ball to", " Tom", " James"),
    ("When Dan and Sid went to the shops,{} gave an apple to", " Dan", " Sid"),
    ("After Martin and Amy went to the park,{} gave a drink to", " Martin", " Amy"),
]
cases = [case for story, a, b in stories for case in ((story, a, b), (story, b, a))]
clean_tokens = model.to_tokens([story.format(giver) for story, _, giver in cases])
corrupted_tokens = model.to_tokens([story.format(taker) for story, taker, _ in cases])
answers = torch.tensor([[model.to_single_token(name) for name in case[1:]] for case in cases], device=model.cfg.device)


def logit_diff(logits):
    last = logits[:, -1, :]
    return (last.gather(1, answers[:, :1]) - last.gather(1, answers[:, 1:])).mean()


def ioi_metric(logits):
    return (logit_diff(logits) - corrupted) / (clean - corrupted)


clean_logits, clean_cache = model.run_with_cache(clean_tokens)
clean, corrupted = logit_diff(clean_logits).item(), logit_diff(model(corrupted_tokens)).item()
by_position = patching.get_act_patch_block_every(model, corrupted_tokens, clean_cache, ioi_metric)
by_head = patching.get_act_patch_attn_head_all_pos_every(model, corrupted_tokens, clean_cache, ioi_metric)
print(by_position.cpu(), by_head.cpu())
