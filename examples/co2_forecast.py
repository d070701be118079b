"""Forecast next week's CO2 at Mauna Loa with an LSTM.

Some weeks have no measurement, and the loss skips them with a plain ``if``. The model learns from
the earlier years and is judged on the later ones, against "next week is like this week".
"""

import argparse
import math
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from weekly_csv import DataError, read_weekly

import dualcast as dc
import dualcast_layers as nn

DATA = Path(__file__).parent / "data" / "co2.csv"
HELD_OUT = 0.2  # the share of the weeks, at the end, that training never sees
WINDOW, BATCH, HIDDEN = 52, 32, 16
COLORS = "tab:orange", "tab:blue"


@dc.elementwise
def huber(predicted, measured):
    if math.isnan(measured):
        return 0
    miss = abs(predicted - measured)
    return miss * miss / 2 if miss < 1 else miss - 0.5


class Forecaster(nn.Module):
    """From ``(weeks, batch, features)`` to each week's change by the next, ``(weeks, batch)``."""

    def __init__(self, features):
        self.lstm = nn.Recurrent(nn.LSTMCell(features, HIDDEN))
        self.head = nn.Linear(HIDDEN, 1)

    def forward(self, weeks):
        outputs, _ = self.lstm(weeks)
        return self.head(outputs)[..., 0]


def loss(model, x, y):
    measured = np.sum(~np.isnan(y), dtype=y.dtype)
    return np.sum(huber(model(x), y)) / np.maximum(measured, 1)


class Series:
    """The data as the model sees it. Row ``t`` knows week ``t``, and asks for week ``t + 1``."""

    def __init__(self, dates, ppm, device="numpy"):
        self.device = device
        known = ~np.isnan(ppm)
        # A gap repeats the last measurement. Interpolating would leak the one after it.
        latest = ppm[np.maximum.accumulate(np.where(known, np.arange(len(ppm)), 0))]
        self.dates, self.measured, self.latest = dates[1:], ppm[1:], latest[:-1]
        self.split = round((1 - HELD_OUT) * len(self.dates))
        self.held_out = known[1:] & (np.arange(len(self.dates)) >= self.split)
        change = self.measured - self.latest
        for part in np.split(change, [self.split]):
            if np.count_nonzero(np.nan_to_num(part)) < WINDOW:
                raise DataError(
                    f"too little data: {known.sum()} measured weeks. Both the training part and "
                    f"the last {HELD_OUT:.0%} need {WINDOW} in which the value changes"
                )
        self.scale = np.nanstd(change[: self.split])
        season = 2 * np.pi * dates.astype(float) / 365.2425
        last_change = np.nan_to_num(np.diff(latest, prepend=latest[0])) / self.scale
        features = np.stack([last_change, ~known, np.sin(season), np.cos(season)], axis=1)
        self.x, self.y = features[:-1].astype(np.float32), (change / self.scale).astype(np.float32)

    def batch(self):
        """Random stretches of the training years."""
        rows = np.arange(WINDOW)[:, None] + dc.random.integers(BATCH, self.split - WINDOW + 1)
        return self.on_device(rows)

    def on_device(self, rows):
        return dc.to_device((self.x[rows], self.y[rows]), self.device)

    def forecast(self, model):
        """Each week in ppm, from the weeks before it."""
        x, _ = self.on_device(np.s_[:, None])
        return self.latest + self.scale * dc.to_numpy(model(x))[:, 0]

    def error(self, forecast, weeks):
        """The root mean square error, in ppm, over some weeks."""
        return np.sqrt(np.mean((forecast - self.measured)[weeks] ** 2))


def train(model, series, steps):
    optimizer = nn.Adam(model, lr=lambda step: 0.01 * (1 + math.cos(math.pi * step / steps)))

    @dc.jit
    def step(x, y):
        value, gradient = dc.value_and_grad(loss)(model, x, y)
        optimizer.step(gradient)
        return value

    start, losses = time.perf_counter(), []
    for done in range(1, steps + 1):
        losses.append(step(*series.batch()))
        if done in (1, steps) or done % max(steps // 10, 1) == 0:
            recent, seconds = np.mean(dc.to_numpy(losses)), time.perf_counter() - start
            print(f"  step {done:4}   loss {recent:.4f}   {seconds:4.1f} s", flush=True)
            losses.clear()


def disagreement_of_modes(model, series):
    """The largest difference between the two gradients, relative to the largest entry."""
    # A year with a missing week in it, so that the loss takes its first branch too.
    first = np.clip(np.argmax(np.isnan(series.y)) - WINDOW // 2, 0, series.split - WINDOW)
    x, y = series.on_device(np.s_[first : first + WINDOW, None])
    gradients = [dc.grad(loss, mode=mode)(model, x, y) for mode in ("forward", "reverse")]
    forward, reverse = (dc.destructure(gradient)[0] for gradient in dc.to_numpy(gradients))
    return np.max(np.abs(forward - reverse)) / np.max(np.abs(reverse))


def plot(series, forecast, path):
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplot_mosaic([["all", "all"], ["last", "errors"]])
    forecasts = {"like this week": series.latest, "LSTM": forecast}
    plot_series(panels["all"], series)
    plot_last_year(panels["last"], series, forecasts)
    plot_errors(panels["errors"], series, forecasts)
    for panel in panels.values():
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False)
    figure.savefig(path, dpi=130)


def plot_series(panel, series):
    dates, measured = series.dates, series.measured
    panel.set(title="Weekly CO$_2$ at Mauna Loa", ylabel="ppm", xlim=dates[[0, -1]])
    panel.plot(dates, measured, color="0.2", linewidth=0.8, label="measured")
    panel.axvspan(dates[series.split], dates[-1], color="tab:blue", alpha=0.12, label="held out")
    marks = np.where(np.isnan(measured), np.nanmin(measured) - 2, np.nan)
    panel.plot(dates, marks, "|", color="tab:red", label="missing: skipped by the loss")


def plot_last_year(panel, series, forecasts):
    weeks = np.arange(-51, 1)
    panel.set(title="Forecasts a week ahead", xlabel=f"weeks to {series.dates[-1]}", ylabel="ppm")
    panel.plot(weeks, series.measured[-52:], ".", color="0.2", label="measured", zorder=3)
    for (name, values), color in zip(forecasts.items(), COLORS):
        panel.plot(weeks, values[-52:], color=color, label=name)


def plot_errors(panel, series, forecasts):
    years = series.dates.astype("datetime64[Y]").astype(int) + 1970
    shown = np.unique(years[series.held_out])
    for (name, values), color, shift in zip(forecasts.items(), COLORS, (-0.2, 0.2)):
        errors = [series.error(values, series.held_out & (years == year)) for year in shown]
        label = f"{name}: {series.error(values, series.held_out):.3f} overall"
        panel.bar(shown + shift, errors, 0.4, color=color, label=label)
    panel.set(title="RMS error in each held-out year", ylabel="ppm", xticks=shown)
    panel.margins(y=0.25)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400, help="training steps (default: 400)")
    parser.add_argument("--seed", type=int, default=0, help="for weights and batches (default: 0)")
    parser.add_argument("--device", default="numpy", help="numpy (default), opencl, cupy or name:1")
    parser.add_argument("--data", type=Path, default=DATA, help="a weekly CSV file: date, co2")
    parser.add_argument("--output", type=Path, default="co2_forecast.png", help="the plot's file")
    options = parser.parse_args()
    if options.steps < 1 or not 0 <= options.seed < 2**64:
        parser.error("--steps must be 1 or more, and --seed from 0 to 2**64 - 1")
    if options.output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--output must end in .png, .svg or .pdf")
    if not options.output.parent.is_dir():
        parser.error(f"--output: there is no folder {options.output.parent}")
    return options


def main():
    options = parse_options()
    series = Series(*read_weekly(options.data), options.device)
    dates, split = series.dates, series.split
    print(f"{len(dates)} weeks to forecast, {np.isnan(series.measured).sum()} of them missing.")
    _, y = series.on_device(np.s_[:])
    print(f"\nThe loss is {dc.explain(huber, y, y)}")

    dc.seed(options.seed)
    model = Forecaster(features=series.x.shape[1]).to(options.device)
    print(f"\nTraining on {dates[0]} to {dates[split - 1]} (the first step compiles):")
    train(model, series, options.steps)

    disagreement = disagreement_of_modes(model, series)
    print(f"\nForward and reverse gradients agree to {disagreement:.1e} of their largest entry.")

    forecast = series.forecast(model)
    ours, naive = (series.error(values, series.held_out) for values in (forecast, series.latest))
    print(f"\nHeld-out RMS error, {dates[split]} to {dates[-1]}:")
    print(f"  next week is like this week   {naive:.3f} ppm")
    print(f"  LSTM                          {ours:.3f} ppm ({ours / naive - 1:+.0%})")
    plot(series, forecast, options.output)
    print(f"\nSaved {options.output}")

    if not disagreement < 1e-4:
        sys.exit("error: the forward and reverse gradients disagree")
    if not ours < 0.9 * naive:
        sys.exit("error: the LSTM did not beat the baseline by 10%; try more --steps")


if __name__ == "__main__":
    try:
        main()
    except (DataError, OSError, dc.BackendError) as error:
        sys.exit(f"error: {error}")
