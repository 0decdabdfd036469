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
    names = ["torch.geqrf", "Entry 834880 (FP32)", "Entry 839136 (TF32)", "Kernwright, Full"]
    lines = {name: {n: row[2 + at] for n, row in dense.items()} for at, name in enumerate(names)}
    draw("qr", "Batched QR on an H100", {n: row[0].replace(" x ", " x\n") for n, row in dense.items()}, lines)

    header, *rows = table("| M | 1 |")
    sizes = [int(cell) for cell in header[1:]]
    names = ["Kernwright, W4A4", "Kernwright, W4A16", "cuBLAS, bf16 weights"]
    lines = {name: dict(zip(sizes, row[1:], strict=True)) for name, row in zip(names, rows, strict=True)}
    draw(
        "mxfp4", "Time against M on an H100: N = 5760, K = 2880", {2**i: str(2**i) for i in range(10)}, lines
    )


if __name__ == "__main__":
    main()
