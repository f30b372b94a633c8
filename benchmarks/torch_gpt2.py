"""GPT-2 in plain PyTorch: the peer of examples/gpt2.py, and the oracle of its tests."""

import torch
from torch.nn import functional as F


class TorchGPT2:
    def __init__(self, config, weights):
        self.config = config
        self.w = {name: torch.tensor(array) for name, array in weights.items()}
        # PyTorch multiplies one row by [in, out] faster than by [out, in], so the head is turned.
        self.head = self.w["wte.weight"].T.contiguous()
        heads = config["n_head"]
        shape = config["n_layer"], 2, 1, heads, config["n_positions"], config["n_embd"] // heads
        self.caches = torch.zeros(shape).unbind()

    def norm(self, x, name):
        gain, shift = self.w[f"{name}.weight"], self.w[f"{name}.bias"]
        return F.layer_norm(x, gain.shape, gain, shift, self.config["layer_norm_epsilon"])

    def linear(self, x, name):
        return torch.addmm(self.w[f"{name}.bias"], x, self.w[f"{name}.weight"])

    @torch.inference_mode()
    def logits(self, tokens, position=0, only_last=False):
        """For a whole text, or for one token that follows `position` others."""
        count, end = len(tokens), position + len(tokens)
        x = self.w["wte.weight"][tokens] + self.w["wpe.weight"][position:end]
        for n, cache in enumerate(self.caches):
            qkv = self.linear(self.norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
            qkv = qkv.view(1, count, 3, self.config["n_head"], -1).permute(2, 0, 3, 1, 4)
            cache[..., position:end, :] = qkv[1:]
            keys, values = cache[..., :end, :]
            y = F.scaled_dot_product_attention(qkv[0], keys, values, is_causal=count > 1)
            x += self.linear(y.transpose(1, 2).reshape(count, -1), f"h.{n}.attn.c_proj")
            y = self.linear(self.norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
            x += self.linear(F.gelu(y, approximate="tanh"), f"h.{n}.mlp.c_proj")
        x = x[-1:] if only_last else x
        return (self.norm(x, "ln_f") @ self.head).numpy()

    def generate(self, prompt):
        """The likeliest token, again and again."""
        tokens, position = list(prompt), 0
        while position + len(tokens) <= self.config["n_positions"]:
            token = int(self.logits(tokens, position, only_last=True).argmax())
            tokens, position = [token], position + len(tokens)
            yield token
