"""Draws the plots of performance.md from its tables. It needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent


def table(header: str) -> list[list[str]]:
    """The cells of the table whose first line starts with `header`, without its rule."""
    page = (DOCS / "performance.md").read_text()
    lines = page[page.index(header) :].split("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in [lines[0], *lines[2:]]]


def draw(name: str, title: str, ticks: dict[int, str], lines: dict[str, dict[int, str]]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name})
    figure, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for label, cells in lines.items():
        times = [float(cell.replace(",", "")) for cell in cells.values()]
        axes.loglog(list(cells), times, "o-" if "Kernwright" in label else ".--", label=label)
    axes.set_xticks([], minor=True)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(title=title, ylabel="microseconds")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / f"{name}.svg", metadata={"Date": None})


def main() -> None:
    dense = {int(row[0].split()[-1]): row for row in table("| Batch x n | Data") if row[1] == "dense"}
    names = ["Entry 839136 (TF32)", "Kernwright"]
    lines = {name: {n: row[2 + at] for n, row in dense.items()} for at, name in enumerate(names)}
    draw("qr", "Batched QR on an H100", {n: row[0].replace(" x ", " x\n") for n, row in dense.items()}, lines)

    header, first, *_ = table("| Layer | N, K")
    sizes = [int(cell.split()[-1]) for cell in header[2:]]
    lines = {
        name: {m: cell.split("/")[at] for m, cell in zip(sizes, first[2:], strict=True)}
        for at, name in enumerate(["Kernwright, W4A16", "Humming, W4A16", "cuBLAS, bf16 weights"])
    }
    draw("mxfp4", f"Time against M on an H100: {first[0]}", {m: str(m) for m in sizes}, lines)


if __name__ == "__main__":
    main()
