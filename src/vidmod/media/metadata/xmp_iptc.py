"""Reads and writes the XMP and IPTC properties that give authorship, rights and projection."""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from vidmod.media.metadata.coordinates import mask_coordinates

RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
DC, PHOTOSHOP = "{http://purl.org/dc/elements/1.1/}", "{http://ns.adobe.com/photoshop/1.0/}"
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# The XMP name of each IPTC dataset that is kept, by dataset number.
IPTC_FIELDS = {
    5: DC + "title",
    80: DC + "creator",
    85: PHOTOSHOP + "AuthorsPosition",
    105: PHOTOSHOP + "Headline",
    110: PHOTOSHOP + "Credit",
    115: PHOTOSHOP + "Source",
    116: DC + "rights",
    120: DC + "description",
}
KEPT_PREFIXES = (
    *IPTC_FIELDS.values(),
    "{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}DigitalSourceType",
    "{http://ns.adobe.com/xap/1.0/rights/}",
    "{http://creativecommons.org/ns#}",
    "{http://ns.useplus.org/ldf/xmp/1.0/}",
    "{http://ns.google.com/photos/1.0/panorama/}",
)
TAG_KEYS = {DC + "creator": "artist", DC + "rights": "copyright", PHOTOSHOP + "Credit": "credits"}
MAX_PROPERTY_LENGTH = 4000  # characters, including markup: too few to contain an image
MAX_PROPERTY_ELEMENTS = 50
APP13_PREFIX = b"Photoshop 3.0\0"


@dataclass
class Xmp:
    """The XMP properties that an output keeps, by qualified name."""

    properties: dict[str, Element] = field(default_factory=dict)
    dropped_names: list[str] = field(default_factory=list)

    @classmethod
    def from_packet(cls, packet: bytes) -> Self:
        xmp = cls()
        for element in _parse_properties(packet):
            is_small = len(list(element.iter())) <= MAX_PROPERTY_ELEMENTS
            size = len(_to_xml(element)) if is_small else math.inf
            if element.tag.startswith(KEPT_PREFIXES) and size <= MAX_PROPERTY_LENGTH:
                xmp.properties[element.tag] = element
            else:
                xmp.dropped_names.append(element.tag)
        return xmp

    def add_property(self, name: str, values: list[str]) -> None:
        """Set the property `name` to `values`, unless it is already set."""
        element = Element(name)
        if name.startswith(DC):  # Dublin Core values are lists of creators or of translations
            is_creator = name == DC + "creator"
            items = SubElement(element, RDF + ("Seq" if is_creator else "Alt"))
            for value in values:
                attributes = {} if is_creator else {LANGUAGE: "x-default"}
                SubElement(items, RDF + "li", attributes).text = _remove_control_characters(value)
        else:
            element.text = _remove_control_characters("; ".join(values))
        self.properties.setdefault(name, element)

    def mask_coordinates(self) -> bool:
        """Mask the GPS coordinates in every property, and return True if there were any."""
        was_masked = False
        for element in (inner for outer in self.properties.values() for inner in outer.iter()):
            if element.text and (masked := mask_coordinates(element.text)) != element.text:
                element.text, was_masked = masked, True
        return was_masked

    def to_video_tags(self) -> dict[str, str]:
        """Return the creator, rights and credit properties as video metadata tags."""
        return {
            TAG_KEYS[name]: "; ".join(filter(None, map(str.strip, element.itertext())))
            for name, element in self.properties.items()
            if name in TAG_KEYS
        }

    def to_packet(self) -> bytes:
        if not self.properties:
            return b""
        graph = Element(RDF + "RDF")
        SubElement(graph, RDF + "Description", {RDF + "about": ""}).extend(self.properties.values())
        return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{_to_xml(graph)}</x:xmpmeta>'.encode()


def parse_iptc(data: bytes) -> dict[int, list[str]]:
    """Return the texts of the IPTC application record in `data`, by dataset number."""
    fields: dict[int, list[str]] = {}
    offset = 0
    while data[offset : offset + 1] == b"\x1c" and offset + 5 <= len(data):
        record, number, size = struct.unpack_from(">BBH", data, offset + 1)
        value, offset = data[offset + 5 : offset + 5 + size], offset + 5 + size
        if record == 2 and number:
            try:
                text = value.decode()
            except UnicodeDecodeError:
                text = value.decode("cp1252", "replace")
            fields.setdefault(number, []).append(text[: MAX_PROPERTY_LENGTH // 2])
    return fields


def build_iptc_segment(fields: Mapping[int, list[str]]) -> bytes:
    """Return the payload of a JPEG APP13 segment that contains `fields` in UTF-8."""
    datasets = [(1, 90, b"\x1b%G"), (2, 0, b"\0\4")]
    datasets += [(2, number, text.encode()) for number, texts in fields.items() for text in texts]
    data = b"".join(struct.pack(">3BH", 0x1C, *id, len(value)) + value for *id, value in datasets)
    return APP13_PREFIX + b"8BIM\4\4\0\0" + len(data).to_bytes(4) + data + bytes(len(data) % 2)


def _parse_properties(packet: bytes) -> Iterator[Element]:
    if b"<!DOCTYPE" in packet or b"\0" in packet.rstrip(b"\0"):  # prevents entity expansion
        return
    try:
        root = ElementTree.fromstring(packet.strip(b"\0 \r\n\t"))
    except ElementTree.ParseError, ValueError, LookupError:
        return
    for graph in root.iter(RDF + "RDF"):
        for description in graph:
            yield from description
            for name, value in description.items():
                if not name.startswith(RDF):
                    (element := Element(name)).text = value
                    yield element


def _to_xml(element: Element) -> str:
    return ElementTree.tostring(element, "unicode")


def _remove_control_characters(text: str) -> str:
    return "".join(character for character in text if character >= " " or character in "\t\n")
