"""What the scripts that rewrite the manual's tables share."""

import argparse
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def program(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is missing; build skew, or name it with --skew")
    return Path(text)


def add_program_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skew", type=program, default=f"{ROOT}/build/skew", help="the program (default: build/skew)")


def table(heads: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (heads, ["---"] * len(heads), *rows))


def rewrite(page: Path, name: str, text: str) -> None:
    """Prints the text, and puts it between the page's two comments of that name."""
    begin, end, old = f"<!-- {name} begins -->\n", f"<!-- {name} ends -->", page.read_text()
    print(text, flush=True)
    page.write_text(old[: old.index(begin)] + begin + text + old[old.index(end) :])
