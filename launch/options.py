"""Arguments that mean the same to every launcher."""

from typing import Annotated

import typer

Studies = Annotated[
    list[str], typer.Argument(metavar="STUDY...", help="Presets' names or TOML files.")
]
Out = Annotated[str, typer.Option(metavar="DIR", help="Each study writes to DIR/<its name>.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of every study."),
]
Python = Annotated[
    str, typer.Option(metavar="PATH", help="The Python that has wideattn and JAX's CUDA build.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the commands and run nothing.")]
