"""Reading a picture back."""

import itertools
import re

from decomp.pictures import dot, svg
from decomp.pictures.view import View
from decomp.pictures.viewing import diagram_of

SVG = "{http://www.w3.org/2000/svg}"


def to_svg(graph, **view):
    return svg.to_svg(diagram_of(graph, View(**view)))


def to_dot(graph, **view):
    return dot.to_dot(diagram_of(graph, View(**view)))


def parts(element, kind):
    return [each for each in element.iter(f"{SVG}g") if each.get("class") == kind]


def texts(element):
    return [each.text for each in element.iter(f"{SVG}text")]


def rectangles(element, left=0.0, top=0.0):
    """Each drawn part's kind, and its corners on the page."""
    moved = re.fullmatch(r"translate\((\S+) (\S+)\)", element.get("transform", ""))
    left, top = (left + float(moved[1]), top + float(moved[2])) if moved else (left, top)
    if element.get("class"):
        x, y, width, height = (float(element.find(f"{SVG}rect").get(key)) for key in ("x", "y", "width", "height"))
        yield element.get("class"), (left + x, top + y, left + x + width, top + y + height)
    for child in element:
        yield from rectangles(child, left, top)


def assert_no_boxes_overlap(root):
    """All are on the page. Only a loop or a branch has others inside it."""
    boxes = [corners for kind, corners in rectangles(root) if kind != "group"]
    width, height = int(root.get("width")), int(root.get("height"))
    assert all(min(box) >= 0 and box[2] <= width and box[3] <= height for box in boxes)
    has_nested = not {"body", "if_true"}.isdisjoint(texts(root))
    for a, b in itertools.combinations(boxes, 2):
        are_apart = a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
        assert are_apart or (has_nested and a[0] < b[0] and a[1] < b[1] and a[2] > b[2] and a[3] > b[3])
