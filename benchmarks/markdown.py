"""Tables that can be pasted into the docs."""


def row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def table(header, rows=()):
    return "\n".join(map(row, [header, ["---"] * len(header), *rows]))
