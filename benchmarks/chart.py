"""The ratios of a comparison as a picture."""

import math

_AHEAD, _BEHIND, _INK, _FAINT = "#2a78d6", "#d9622b", "#222222", "#dddddd"


def draw(rows, title, path):
    """``rows`` are (name, the best peer's time over ours, the target or None)."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.3 + 0.27 * len(rows)), layout="constrained")
    panel = figure.subplots()
    names, ratios, targets = zip(*rows)
    places = range(len(rows))
    colors = [_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios]
    panel.barh(places, [ratio - 1 for ratio in ratios], 0.6, left=1, color=colors)
    aims = [target or math.nan for target in targets]
    panel.plot(aims, places, "|", color=_INK, markersize=12, markeredgewidth=2, label="target")
    for place, ratio, aim in zip(places, ratios, targets):
        end = max(ratio, aim or 1, 1)
        panel.annotate(
            f"{ratio:.2f}x", (end, place), (6, 0), textcoords="offset points", va="center"
        )
    low, high = math.floor(math.log2(min(*ratios, 0.9))), math.ceil(math.log2(max(ratios) * 1.4))
    ticks = [2**power for power in range(low, high + 1)]
    panel.set(xscale="log", xlim=(ticks[0], ticks[-1]), ylim=(len(rows) - 0.4, -0.6), title=title)
    panel.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    panel.set_yticks(places, names)
    panel.set_xlabel("the best peer's time over ours: above 1x, dualcast is faster")
    panel.tick_params(which="both", length=0)
    panel.grid(axis="x", color=_FAINT)
    panel.set_axisbelow(True)
    panel.spines[:].set_visible(False)
    panel.legend(frameon=False, loc="upper right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "dualcast"}):
        figure.savefig(path, metadata={"Date": None})
