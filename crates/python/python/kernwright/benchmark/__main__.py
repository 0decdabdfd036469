"""Times Kernwright beside PyTorch on one CUDA GPU. All times are medians, in microseconds."""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence

import torch

from . import mxfp4, qr
from .calls import time_calls
from .timing import Row, Shape

TIMERS: dict[str, tuple[Callable[[Shape, bool], Row], Sequence[Shape]]] = {
    "qr": (qr.time_qr, qr.QR_SHAPES),
    "explicit": (qr.time_explicit, qr.EXPLICIT_SHAPES),
    "complex": (qr.time_complex, qr.COMPLEX_SHAPES),
    "gradient": (qr.time_gradient, qr.GRADIENT_SHAPES),
    "lstsq": (qr.time_lstsq, [(1000, 512, 64)]),
    "f64": (qr.time_f64, [(64, 512, 512)]),
    "mxfp4": (mxfp4.time_matmul, mxfp4.MATMUL_SHAPES),
    "codec": (mxfp4.time_codec, [(1, 8192, 8192)]),
    "experts": (mxfp4.time_layer, mxfp4.LAYER_SHAPES),
}


def parse_shape(text: str) -> Shape:
    first, second, third = map(int, text.split("x"))
    return first, second, third


def measure(args: argparse.Namespace) -> Iterator[tuple[str, Row]]:
    if args.what == "calls":
        return time_calls()
    if args.what in TIMERS:
        timer, shapes = TIMERS[args.what]
        return (("x".join(map(str, shape)), timer(shape, not args.alone)) for shape in args.shape or shapes)
    from . import models

    if args.what == "logits":
        return models.compare_logits()
    return models.time_models(args.model or list(models.CONFIGS), not args.alone)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kernwright.benchmark", description=__doc__)
    parser.add_argument(
        "what",
        choices=[*TIMERS, "calls", "models", "logits"],
        help="`calls` is the host's time; `models` and `logits` need transformers, and 60 GB",
    )
    parser.add_argument("--model", action="append", choices=["gpt-oss-20b", "llama-8b"], help="for `models`")
    parser.add_argument(
        "--shape",
        type=parse_shape,
        action="append",
        help="BATCHxMxN; MxNxK for mxfp4; TOKENSxHxI for experts",
    )
    parser.add_argument("--alone", action="store_true", help="leave PyTorch's own operations out")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each row")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no CUDA GPU; `kernwright bench` times the other backends\n")
    torch.manual_seed(0)
    device = torch.cuda.get_device_name()
    if not args.json:
        print(device)
    for label, row in measure(args):
        text = f"{label:<{20 if args.what in TIMERS else 42}}" + "".join(
            f"  {name} {value:<10.2f}" for name, value in row.items()
        )
        print(
            json.dumps({"device": device, "problem": label, **row}) if args.json else text.rstrip(),
            flush=True,
        )


if __name__ == "__main__":
    main()
