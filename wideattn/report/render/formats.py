"""A document as HTML, Markdown, LaTeX, or on a terminal."""

import base64
import re
import textwrap
from collections.abc import Callable, Sequence

import jinja2
import rich.box
import rich.table
from markupsafe import Markup, escape
from rich.console import Console
from rich.text import Text

from wideattn.report.render.document import (
    Block,
    Bullets,
    Command,
    Figure,
    Folded,
    Heading,
    Paragraph,
    Table,
    pieces,
    unfolded,
)

_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a line break it would open an optional argument
        "]": "{]}",
        "×": r"$\times$",
        "±": r"$\pm$",
        "−": "$-$",
        "\n": " ",
    }
)


# Only our own commands and settings, so that other backticks in a user's text stay as they are.
_CODE = re.compile(r"`((?:wideattn |--|compare|aspect_ratios = )[\w =.,/\[\]-]*)`")


def _with_code(text: str, plain: Callable[[str], str], code: Callable[[str], str]) -> str:
    parts = _CODE.split(text)
    return "".join(code(part) if n % 2 else plain(part) for n, part in enumerate(parts))


def template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("wideattn.report.render", "."),
        autoescape=True,
        trim_blocks=True,
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters["pieces"] = pieces
    templates.filters["prose"] = lambda text: Markup(
        _with_code(text, escape, Markup("<code>{}</code>").format)
    )
    return templates.get_template(name)


def html(title: str, blocks: Sequence[Block]) -> str:
    return template("page.html").render(title=title, blocks=blocks)


def markdown(title: str, blocks: Sequence[Block]) -> str:
    def escaped(plain: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(plain.splitlines()))

    def text(words: str) -> str:
        return _with_code(words, escaped, "`{}`".format)

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(escaped, cells)) + " |"

    parts = [f"# {text(title)}"]
    folds = [block.title for block in blocks if isinstance(block, Folded)]
    for block in unfolded(blocks):
        match block:
            case Heading(heading):
                level = "##" if heading in folds or not folds else "###"
                parts.append(f"{level} {text(heading)}")
            case Paragraph(words, strong):
                parts.append(f"**{text(words)}**" if strong else text(words))
            case Bullets(items):
                parts.append("\n".join(f"- {text(item)}" for item in items))
            case Command(purpose, command):
                parts += [f"{text(purpose)}:", textwrap.indent(command, "    ")]
            case Table(caption=caption):
                rows = [block.header(), ["---"] * len(block.header()), *block.body()]
                parts += ["\n".join(map(line, rows)), text(caption)]
            case Figure(name=name, caption=caption):
                parts += [f"![{name}](figures/{name}.png)", text(caption)]
    return "\n\n".join(parts) + "\n"


def latex(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}\centering\small",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header()) - 1)}}}",
        r"\toprule",
        line(table.header()),
        r"\midrule",
        *map(line, table.body()),
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{table.caption.translate(_LATEX)}}}",
        rf"\label{{tab:{table.name}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def show(blocks: Sequence[Block]) -> None:
    """Prints the blocks on standard output, without figures."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 400  # a log keeps each row and sentence on one line
    for block in unfolded(blocks):
        match block:
            case Heading(words) | Paragraph(words, True):
                console.print(words, style="bold", soft_wrap=True)
            case Paragraph(words):
                console.print(words, soft_wrap=True)
            case Bullets(items):
                console.print("\n".join(f"- {item}" for item in items), soft_wrap=True)
            case Command(purpose, command):
                console.print(f"{purpose}:\n  {command}", soft_wrap=True)
            case Table():
                table = rich.table.Table(box=rich.box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
                for name in block.header():
                    table.add_column(Text(name), overflow="fold")
                for row in block.body():
                    table.add_row(*map(Text, row))
                console.print(table)
                console.print(block.caption + "\n", style="dim", soft_wrap=True)


def files(title: str, blocks: list[Block], apart: Sequence[Block] = ()) -> dict[str, str | bytes]:
    """The report in every format. Its figures and tables, and those `apart`, also get files."""
    found: dict[str, str | bytes] = {}
    for block in unfolded([*blocks, *apart]):
        if isinstance(block, Figure):
            found[f"figures/{block.name}.png"] = block.drawing.png
            found[f"figures/{block.name}.pdf"] = block.drawing.saved(
                "pdf", metadata={"CreationDate": None}
            )
        elif isinstance(block, Table):
            found[f"tables/{block.name}.tex"] = latex(block)
    return found | {"report.md": markdown(title, blocks), "report.html": html(title, blocks)}
