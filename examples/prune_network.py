"""Prune the hidden neurons of a network's MLP layers, with no retraining.

A layer sends HW onward, for its activations H and outgoing weights W. With K = HᵀH and the target
W, `nystrom` picks the neurons J from which HW is best rebuilt, and their new weights. The rival
keeps the neurons of largest activation times weight, and gets the same least-squares refit.

`python examples/prune_network.py [FOLDER]` prunes a small digit classifier and writes a picture.
With `FOLDER TEXT` it prunes DistilGPT2 for the text in that file. This needs `transformers` and
`torch`, and downloads 350 MB from Hugging Face.
"""

import sys
from pathlib import Path

import numpy as np

import colsel

MODEL = "distilbert/distilgpt2"
CONTEXT = 256
FITTING_TOKENS = 32 * CONTEXT
TEST_TOKENS = 8 * CONTEXT


def selected(K, W, k):
    """The neurons that forward selection keeps for the outgoing weights."""
    return colsel.nystrom(K, k, target=W, progress=False).indices


def largest(K, W, k):
    """The neurons of largest activation times outgoing weight."""
    return np.argsort(-K.diagonal() * (W**2).sum(axis=1))[:k]


RULES = {"selected for the outgoing weights": selected, "largest activation × weight": largest}


class Layer:
    """The mean and scatter of a layer's activations, with its outgoing weights and bias."""

    def __init__(self, activations, W, bias):
        self.mean = activations.mean(axis=0, dtype=float)
        centred = activations - self.mean
        self.K = centred.T @ centred
        self.W = W.astype(float)
        self.bias = bias.astype(float)

    def pruned(self, rule, k):
        """Outgoing weights that are zero but for `k` neurons, refitted, and the bias for them."""
        kept = rule(self.K, self.W, k)
        weights = np.zeros_like(self.W)
        weights[kept] = np.linalg.solve(self.K[np.ix_(kept, kept)], self.K[kept] @ self.W)
        return weights, self.bias + self.mean @ (self.W - weights)


def digit_classifier():
    """The test accuracy of a perceptron with 256 hidden neurons, and with fewer by each rule."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, digits = load_digits(return_X_y=True)
    train, test, known, truth = train_test_split(images / 16, digits, random_state=0)
    network = MLPClassifier([256], learning_rate_init=0.01, tol=1e-2, random_state=0)
    network.fit(train, known)

    def hidden(inputs):
        return np.maximum(inputs @ network.coefs_[0] + network.intercepts_[0], 0)

    def accuracy(weights, bias):
        return np.mean((hidden(test) @ weights + bias).argmax(axis=1) == truth)

    layer = Layer(hidden(train), network.coefs_[1], network.intercepts_[1])
    counts = [6, 8, 12, 16, 32]
    curves = {name: [accuracy(*layer.pruned(f, k)) for k in counts] for name, f in RULES.items()}
    return counts, curves, network.score(test, truth)


def transformer(text):
    """The perplexity on the end of `text`, with all MLP layers pruned alike on its beginning."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False, return_tensors="pt")
    tokens = tokens.input_ids[0]
    if len(tokens) < FITTING_TOKENS + TEST_TOKENS:
        sys.exit(f"the text has {len(tokens):,} tokens, not {FITTING_TOKENS + TEST_TOKENS:,}")

    def perplexity():
        passages = tokens[-TEST_TOKENS:].reshape(-1, 1, CONTEXT)
        return np.exp(np.mean([model(part, labels=part).loss.item() for part in passages]))

    # One pass records what enters each layer's outgoing weights.
    outgoing = [block.mlp.c_proj for block in model.transformer.h]
    seen = {module: [] for module in outgoing}
    hooks = [
        module.register_forward_pre_hook(lambda m, inputs: seen[m].append(inputs[0][0].numpy()))
        for module in outgoing
    ]
    for part in tokens[:FITTING_TOKENS].reshape(-1, 1, CONTEXT):
        model.transformer(part)
    for hook in hooks:
        hook.remove()
    layers = [Layer(np.vstack(seen.pop(m)), m.weight.numpy(), m.bias.numpy()) for m in outgoing]

    def after_pruning(rule, k):
        for module, layer in zip(outgoing, layers, strict=True):
            weights, bias = layer.pruned(rule, k)
            module.weight.copy_(torch.from_numpy(weights))
            module.bias.copy_(torch.from_numpy(bias))
        return perplexity()

    full = perplexity()
    counts = [384, 768]
    return counts, {name: [after_pruning(f, k) for k in counts] for name, f in RULES.items()}, full


def main(folder=None, text=None):
    """Prune the transformer for the file `text`; or check the claim on the digit classifier."""
    if text:
        measure = "perplexity"
        counts, curves, full = transformer(Path(text).read_text(encoding="utf-8"))
    else:
        measure = "test accuracy"
        counts, curves, full = digit_classifier()
        ours, theirs = curves.values()
        assert ours[-1] > full - 0.015
        assert np.mean(ours) > np.mean(theirs)
    print(f"{measure} {full:.3f} with all neurons; with {counts} in each layer:")
    for name, curve in curves.items():
        print(f"  {name}: {np.round(curve, 3)}")

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (ax,) = new_figure()
        for name, curve in curves.items():
            ax.plot(counts, curve, "o-", label=name)
        ax.axhline(full, color="k", linestyle=":", label="all neurons")
        ax.set(xlabel="neurons kept", ylabel=measure)
        ax.legend(frameon=False)
        save_figure(figure, Path(folder) / "prune_network.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
