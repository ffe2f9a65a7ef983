"""A horizontal bar chart of speed-ups, as SVG."""

from html import escape

COLOURS = ["#2b6cb0", "#dd8a1f"]
LEFT, TOP, UNIT, BAR, GAP = 150, 52, 220, 14, 10


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>'


def speedup_chart(title: str, peers: list[str], rows: dict[str, list[float]]) -> str:
    parts = [text(10, 18, title)]
    for index, peer in enumerate(peers):
        parts += [box(LEFT + 150 * index, 28, BAR, COLOURS[index]), text(LEFT + 150 * index + 20, 38, peer)]
    y = TOP
    for name, ratios in rows.items():
        parts.append(text(LEFT - 8, y + BAR * len(ratios) / 2 + 3, name, "end"))
        for ratio, colour in zip(ratios, COLOURS, strict=False):
            parts += [
                box(LEFT, y, ratio * UNIT, colour),
                text(LEFT + ratio * UNIT + 5, y + 10, f"{ratio:.2f}"),
            ]
            y += BAR
        y += GAP
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 4}V{y}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(text(LEFT + UNIT, y + 12, "same speed", "middle"))
    width = LEFT + UNIT * max(2, *(ratio for ratios in rows.values() for ratio in ratios)) + 50
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{y + 22}"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'{head} font-family="sans-serif" font-size="12">', background, *parts, "</svg>\n"])
