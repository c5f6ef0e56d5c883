"""The README's chart: each ratio to a peer that has a target."""

from matplotlib import pyplot


def draw(ratios, path):
    """`ratios` are (workload, peer, how many times better we were)."""
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "redislock", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 0.42 * len(ratios) + 0.7), layout="constrained")
    labels = [f"{workload}\nagainst {peer}" for workload, peer, _ in ratios]
    bars = axes.barh(labels, [ratio - 1 for *_, ratio in ratios], left=1, height=0.6, color="#b3362b")
    axes.bar_label(bars, [f"{ratio:.{1 if ratio < 10 else 0}f}x" for *_, ratio in ratios], padding=3)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1x", "2x", "5x", "10x", "20x", "50x", "100x"])
    axes.set_xlim(min(1, 0.9 * min(ratio for *_, ratio in ratios)), 1.6 * max(ratio for *_, ratio in ratios))
    axes.set_xlabel("Times faster than the peer (log scale)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
