"""Tells nine speakers apart with a bidirectional LSTM, on utterances of 7 to 29 frames.

    pip install --no-deps aeon      # only its data files are read
    python examples/japanese_vowels.py --checkpoint run.safetensors

Stop it at any time, and start it again: it goes on from the checkpoint, bit for bit.

The data is Japanese Vowels, from the UCI Machine Learning Repository, as aeon ships it. Credit:
M. Kudo, J. Toyama and M. Shimbo (1999), "Multidimensional curve classification using
passing-through regions", Pattern Recognition Letters 20, 1103-1111.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

import numpy as np

import dualcast as dc
import dualcast_layers as nn

FEATURES, SPEAKERS, HIDDEN, BATCH = 12, 9, 32, 30


def read_split(split):
    """Frames ``(N, T, 12)`` padded with NaN, which must reach nothing; lengths; speakers."""
    package = importlib.util.find_spec("aeon")  # importing it would need numba and more
    if package is None:
        sys.exit("the data comes with aeon: pip install --no-deps aeon")
    folder = Path(package.origin).parent / "datasets" / "data" / "JapaneseVowels"
    text = (folder / f"JapaneseVowels_{split}.ts").read_text(encoding="utf-8")
    # A line has the values of each feature, and then the speaker, with colons between them.
    rows = [line.split(":") for line in text.partition("@data")[2].split()]
    utterances = [np.loadtxt(row[:-1], np.float32, delimiter=",").T for row in rows]
    lengths = np.array([len(utterance) for utterance in utterances])
    frames = np.full((len(rows), lengths.max(), FEATURES), np.nan, np.float32)
    for padded, utterance in zip(frames, utterances):
        padded[: len(utterance)] = utterance
    return frames, lengths, np.array([int(row[-1]) - 1 for row in rows])


class Classifier(nn.Module):
    def __init__(self, training_frames):
        self.center = dc.State(np.nanmean(training_frames, (0, 1)))
        self.spread = dc.State(np.nanstd(training_frames, (0, 1)))
        self.lstm = nn.LSTM(FEATURES, HIDDEN, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(0.3)
        self.head = nn.Linear(2 * HIDDEN, SPEAKERS)

    def forward(self, frames, lengths):
        outputs, _ = self.lstm((frames - self.center) / self.spread, lengths=lengths)
        # The outputs are zero on padding, so this is the mean over the real frames.
        pooled = np.sum(outputs, 1) / lengths[:, None].astype(outputs.dtype)
        return self.head(self.dropout(pooled))


def loss_of(model, frames, lengths, speakers):
    return nn.cross_entropy(model(frames, lengths), speakers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=300, help="stop after this many in all")
    parser.add_argument("--checkpoint", type=Path, help="resume from this file, and save to it")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    frames, lengths, speakers = read_split("TRAIN")
    dc.seed(options.seed)
    model = Classifier(frames)
    optimizer = nn.Adam(model, lr=0.01)
    # All that the next step depends on. "waiting" holds the rows that this epoch has yet to use.
    run = {"model": model, "optimizer": optimizer, "random": dc.random.state}
    run |= {"waiting": [], "losses": []}
    if options.checkpoint and options.checkpoint.exists():
        run = dc.load(options.checkpoint, into=run)
        print(f"resuming after step {len(run['losses'])}")

    @dc.jit
    def train(*batch):
        loss, grads = dc.value_and_grad(loss_of)(model, *batch)
        optimizer.step(grads)
        return loss

    for step in range(len(run["losses"]) + 1, options.steps + 1):
        order = run["waiting"] or np.argsort(dc.random.uniform((len(frames),))).tolist()
        rows, run["waiting"] = order[:BATCH], order[BATCH:]
        run["losses"].append(float(train(frames[rows], lengths[rows], speakers[rows])))
        if step % 50 == 0 or step == options.steps:
            if options.checkpoint:
                dc.save(options.checkpoint, run)
            print(f"step {step}: loss {run['losses'][-1]:.4f}", flush=True)

    frames, lengths, speakers = read_split("TEST")
    correct = np.argmax(model.eval()(frames, lengths), 1) == speakers
    print(f"test accuracy: {np.mean(correct):.1%} of {len(correct)} utterances")


if __name__ == "__main__":
    main()
