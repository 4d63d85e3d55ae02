"""The bytes that editors and people make of one text."""

import codecs
import re

SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "two BOMs": lambda text: codecs.BOM_UTF8 + text.encode("utf-8-sig"),
    "UTF-16 from Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 LE, unmarked": lambda text: text.encode("utf-16-le"),
    "UTF-16 BE, unmarked": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "a stray zero byte": lambda text: f"# \0\n{text}".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\t\n\n")).encode(),
    "comments": lambda text: ('# "A (first] line\n' + text.replace("\n", " # it's \"open (\n# end\n")).encode(),
    "trailing commas": lambda text: re.sub(r"(?<=[\w\"])(?=[])}])", ",", text).encode(),
    "indented, with trailing space": lambda text: ("  " + text.replace("\n", " \t\n\t")).encode(),
    "tabs": lambda text: text.replace(", ", ",\t").replace(": ", "\t:\t").encode(),
}
