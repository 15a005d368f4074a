"""Estimates a conditional logit model of how people travel with torch-choice, as its README does."""

import torch
from torch_choice.data import ChoiceDataset
from torch_choice.model import ConditionalLogitModel

torch.manual_seed(0)
trips, modes = 12_000, 4
terms, minutes, income = torch.randn(trips, modes, 3), torch.randn(trips, modes, 1), torch.randn(trips, 1)
utility = terms @ torch.tensor([-1.0, 0.8, -0.5]) - 0.7 * minutes[..., 0] + income * torch.tensor([0, -0.3, 0.2, 0.5])
survey = ChoiceDataset(
    item_index=torch.distributions.Categorical(logits=utility).sample(),
    session_index=torch.arange(trips),
    num_items=modes,
    num_users=1,
    num_sessions=trips,
    itemsession_terms=terms,
    itemsession_minutes=minutes,
    session_income=income,
)

formula = "(itemsession_terms|constant) + (session_income|item) + (itemsession_minutes|item-full) + (intercept|item)"
model = ConditionalLogitModel(formula=formula, dataset=survey, num_items=modes)
model.fit(survey, num_epochs=500, learning_rate=0.003, batch_size=-1, model_optimizer="LBFGS")
