"""What a benchmark found, as a table or as JSON."""

from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    template: str = "{}"


@dataclass(frozen=True)
class Report:
    method: str
    columns: list[Column]
    # A row may hold more than the columns show, such as each round's figures.
    rows: list[dict[str, Any]]
    warnings: list[str]
    # A second table.
    appendix: "Report | None" = None

    def document(self) -> dict[str, Any]:
        document = {"method": self.method, "rows": self.rows, "warnings": self.warnings}
        return document | ({"appendix": self.appendix.document()} if self.appendix else {})


def show(name: str, report: Report) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, column in enumerate(report.columns):
        table.add_column(column.heading, justify="right" if index else "left", no_wrap=True)
    for row in report.rows:
        table.add_row(
            *(
                "" if row[column.key] is None else column.template.format(row[column.key])
                for column in report.columns
            )
        )
    console = Console(width=110, markup=False, highlight=False)
    console.print(f"{name}: {report.method}", table)
    for warning in report.warnings:
        console.print(f"warning: {warning}\n")
    if report.appendix:
        show(name, report.appendix)
