"""Counts and tables as people read them."""


def counted(number: int, noun: str) -> str:
    """`1,024 samples`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(headers: list[str], rows: list[list[str]], *, text_columns: int) -> list[str]:
    """Lines, with the first `text_columns` aligned to the left and the others to the right."""
    from tabulate import tabulate

    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, colalign=align, disable_numparse=True).split("\n")
